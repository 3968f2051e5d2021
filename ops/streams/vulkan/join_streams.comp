// A workgroup has a token, whose streams have been projected. Its last thread also works out the mix.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "offload/vulkan/workgroup.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/streams/vulkan/arguments.h"

FERRY_ARGUMENTS(StreamArguments)

float inverse_norm;

float logit(int part, int row) {
  return FLOAT(a.scale, part) * (FLOAT(a.projected, Index(workgroup()) * a.logits + row) * inverse_norm) +
         FLOAT(a.base, row);
}

// c[i] is a row of C, with zeros past the last stream.
void write_mix(int n) {
  const Address own = a.mix + 4 * Index(workgroup()) * (n + n * n);
  const bvec4 exists = lessThan(ivec4(0, 1, 2, 3), ivec4(n));
  mat4 c = mat4(0);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (i >= n) break;
    FLOAT(own, i) = 2 * sigmoid(logit(1, n + i));
    [[unroll]] for (int j = 0; j < 4; ++j)
      c[i][j] = j < n ? logit(2, 2 * n + n * i + j) : -kInfinity;
    c[i] -= max(max(c[i].x, c[i].y), max(c[i].z, c[i].w));
    [[unroll]] for (int j = 0; j < 4; ++j)
      c[i][j] = exact_exp(c[i][j]);
    c[i] = mix(vec4(0), c[i] / dot(c[i], vec4(1)) + a.eps, exists);
  }
  for (int turn = 0; turn < a.rounds; ++turn) {
    [[unroll]] for (int i = 0; i < 4; ++i)
      c[i] /= turn > 0 ? dot(c[i], vec4(1)) + a.eps : 1;
    const vec4 factors = 1 / (c[0] + c[1] + c[2] + c[3] + a.eps);
    [[unroll]] for (int i = 0; i < 4; ++i)
      c[i] *= factors;
  }
  [[unroll]] for (int e = 0; e < 16; ++e) {
    if (e / 4 < n && e % 4 < n) FLOAT(own, n + n * (e / 4) + e % 4) = c[e / 4][e % 4];
  }
}

void main() {
  const int n = a.count;
  const Index first = Index(workgroup()) * n;
  float squares = 0;
  for (int column = 8 * thread(); column < a.hidden; column += 8 * kThreads)
    for (int i = 0; i < n; ++i) {
      const mat2x4 values = read_eight(a.streams, first + i, column, a.hidden);
      squares += dot_eight(values, values);
    }
  squares = workgroup_sum(squares);
  inverse_norm = isinf(squares) ? kNan : inversesqrt(squares / (float(n) * a.hidden) + a.norm_eps);
  for (int column = 8 * thread(); column < a.hidden; column += 8 * kThreads) {
    mat2x4 sum = mat2x4(0);
    for (int i = 0; i < n; ++i)
      sum += read_eight(a.streams, first + i, column, a.hidden) * (sigmoid(logit(0, i)) + a.eps);
    write_eight(a.row, workgroup(), column, a.hidden, sum);
  }
  if (a.logits > n && thread() == kThreads - 1) write_mix(n);
}
