// For a few tokens: adds to the streams and projects them. A workgroup has kProjectedColumns of a token, and each team
// of eight threads has them for one logit.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/streams/vulkan/streams.glsl"

mat2x4 weights[kCount];

mat2x4 rounded(mat2x4 v) {
  return known(a.streams, kKnown).type == kF32 ? v : from_narrow(kBf16, uvec4(to_bf16(v[0]), to_bf16(v[1])));
}

void main() {
  const uint token = workgroup() / a.parts;
  const int wanted = int(workgroup() % a.parts) * kProjectedColumns + thread() % 8 * 8, logit = thread() / 8;
  const int column = min(wanted, a.hidden - 8);
  const Address row = a.projection + 4 * (Index(min(logit, a.logits - 1)) * kCount * a.hidden + column);
  [[unroll]] for (int i = 0; i < kCount; ++i)
    weights[i] = read_aligned(kF32, row + 4 * Index(i * a.hidden));
  mix_streams(token, column);
  float sum = 0;
  [[unroll]] for (int i = 0; i < kCount; ++i)
    sum += dot_eight(weights[i], kInput >= kMixesIn ? rounded(streams[i]) : streams[i]);
  sum = sum_across(wanted < a.hidden ? sum : 0, 8);
  if (thread() % 8 == 0 && logit < a.logits) FLOAT(a.projected, Index(workgroup()) * a.logits + logit) = sum;
  if (kInput == kNoInput) return;
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
  if (logit == 0 && wanted < a.hidden) write_streams(token, column);
}
