// The exponent of the largest entry in each row of bf16. A subgroup has a row.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/linear/vulkan/arguments.h"

FERRY_ARGUMENTS(ExponentArguments)

void main() {
  const Index row = thread_of_grid() / kSubgroup;
  if (row >= a.rows) return;
  const Address x = a.x + row / a.tokens * a.x_batch + row % a.tokens * a.x_row;
  uvec4 peaks = uvec4(0);
  for (int column = 8 * int(gl_SubgroupInvocationID); column < a.columns; column += 8 * kSubgroup) {
    const mat2x4 values = read_eight(kBf16, a.whole != 0, x, column, a.columns);
    peaks = max(peaks, max(floatBitsToUint(values[0]) << 1, floatBitsToUint(values[1]) << 1));
  }
  const uint peak = subgroupMax(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
  if (subgroupElect()) INTEGER(a.to, row) = int(peak >> 24) - 127;
}
