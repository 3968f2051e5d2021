// A thread adds up the splits of two rows for a token, in order, and applies the epilogue.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/linear/vulkan/product.glsl"

void main() {
  const int runs = ceil_div(pairs_of_rows(), kThreads), pair = int(workgroup() % runs) * kThreads + thread();
  const int token = int(workgroup() / runs % a.tokens), batch = int(workgroup() / runs / a.tokens);
  if (pair >= pairs_of_rows()) return;
  vec2 sums = vec2(0);
  for (int split = 0; split < a.splits; ++split) sums += uintBitsToFloat(U32x2(part_at(batch, split, token, pair)).at);
  finish(Tile(batch, 0, batch, 0, token, 1, 0, 0), token, 2 * pair, sums);
}
