// A thread has an element.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/common/vulkan/rows.glsl"
#include "ops/formats/vulkan/arguments.h"

FERRY_ARGUMENTS(ConvertArguments)

void main() {
  const Index row = thread_of_grid() / a.columns, column = thread_of_grid() - row * a.columns;
  if (row >= a.rows) return;
  const float value = read_number(a.from.type, row_at(a.from, row) + column * size_of(a.from.type));
  write_number(a.to.type, row_at(a.to, row) + column * size_of(a.to.type), value);
}
