// A thread has eight columns.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/common/vulkan/rows.glsl"
#include "ops/elementwise/vulkan/arguments.h"

FERRY_ARGUMENTS(BiasArguments)

void main() {
  const int pieces = ceil_div(a.columns, 8);
  const Index row = thread_of_grid() / pieces;
  const int column = 8 * int(thread_of_grid() - row * pieces);
  if (row >= a.rows) return;
  mat2x4 values = read_eight(a.from, row, column, a.columns);
  if (a.bias.data != 0) values += read_eight(a.bias, 0, column, a.columns);
  write_eight(a.to, row, column, a.columns, values);
}
