// Turns a mix's logits into the mix, by Sinkhorn's rounds. Four threads have a token, and each a row of C. As a
// dispatch of its own, it runs beside whatever follows the join.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "ops/streams/vulkan/streams.glsl"

void main() {
  const int i = thread() % 4;
  const bool is_there = thread_of_grid() / 4 < a.tokens && i < kCount;
  const Address own = mix_of(thread_of_grid() / 4), row = is_there ? own + 4 * (kCount + kCount * i) : 0ul;
  const float logit = float_or(is_there ? own : 0ul, i, 0);
  vec4 c;
  [[unroll]] for (int j = 0; j < 4; ++j)
    c[j] = j < kCount ? float_or(row, j, 0) : -kInfinity;
  c -= max(max(c.x, c.y), max(c.z, c.w));
  c = vec4(exact_exp(c.x), exact_exp(c.y), exact_exp(c.z), exact_exp(c.w));
  c = mix(vec4(0), c / dot(c, vec4(1)) + a.eps, lessThan(ivec4(0, 1, 2, 3), ivec4(is_there ? kCount : 0)));
  [[dont_unroll]] for (int turn = 0; turn < a.rounds; ++turn) {
    if (turn > 0) c /= dot(c, vec4(1)) + a.eps;
    const vec4 two_rows = c + subgroupShuffleXor(c, 1);
    c /= two_rows + subgroupShuffleXor(two_rows, 2) + a.eps;
  }
  if (!is_there) return;
  FLOAT(own, i) = 2 * sigmoid(logit);
  [[unroll]] for (int j = 0; j < kCount; ++j)
    FLOAT(row, j) = c[j];
}
