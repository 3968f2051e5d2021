// A workgroup has a token, whose streams have been projected. It leaves the logits of the mix in its place.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "offload/vulkan/workgroup.glsl"
#include "ops/streams/vulkan/streams.glsl"

const int kMostLogits = 32, kTeams = kThreads / kMostLogits;

shared float of_threads[kThreads], factors[kCount];

void main() {
  const int logit = min(thread() % kMostLogits, a.logits - 1);
  const float scale = FLOAT(a.scale, min(logit / kCount, 2)), base = FLOAT(a.base, logit);
  float projected = 0, squares = 0;
  // A thread's first columns come last, and so are still there afterwards.
  const int first = 8 * thread(), last = first + (a.hidden - 1 - first & -8 * kThreads);
  if (first < a.hidden) read_streams(workgroup(), last);
  for (int part = thread() / kMostLogits; part < a.parts; part += kTeams)
    projected += FLOAT(a.projected, (Index(workgroup()) * a.parts + part) * a.logits + logit);
  of_threads[thread()] = projected;
  [[dont_unroll]] for (int column = last; column >= 0; column -= 8 * kThreads) {
    if (column < last) read_streams(workgroup(), column);
    [[unroll]] for (int i = 0; i < kCount; ++i)
      squares += dot_eight(streams[i], streams[i]);
  }
  squares = workgroup_sum(squares);
  if (thread() < a.logits) {
    for (int team = 1; team < kTeams; ++team) projected += of_threads[team * kMostLogits + logit];
    const float inverse_norm = isinf(squares) ? kNan : inversesqrt(squares / (float(kCount) * a.hidden) + a.norm_eps);
    const float own = scale * (projected * inverse_norm) + base;
    if (logit < kCount) {
      factors[logit] = sigmoid(own) + a.eps;
    } else {
      FLOAT(mix_of(workgroup()), logit - kCount) = own;
    }
  }
  barrier();
  [[dont_unroll]] for (int column = first; column < a.hidden; column += 8 * kThreads) {
    if (column > first) read_streams(workgroup(), column);
    mat2x4 sum = mat2x4(0);
    [[unroll]] for (int i = 0; i < kCount; ++i)
      sum += streams[i] * factors[i];
    write_eight(known(a.row, kKnown), workgroup(), column, a.hidden, sum);
  }
}
