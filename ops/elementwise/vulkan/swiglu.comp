// A thread has an element.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "ops/common/vulkan/glu.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/elementwise/vulkan/arguments.h"

FERRY_ARGUMENTS(SwigluArguments)

void main() {
  const Index row = thread_of_grid() / a.columns;
  const int column = int(thread_of_grid() - row * a.columns);
  if (row < a.rows)
    write(a.to, row, column, glu(read(a.gate, row, column), read(a.up, row, column), a.slope, a.limit, a.offset));
}
