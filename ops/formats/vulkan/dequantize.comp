// A thread has 16 columns.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/common/vulkan/rows.glsl"
#include "ops/common/vulkan/weights.glsl"
#include "ops/formats/vulkan/arguments.h"

FERRY_ARGUMENTS(DequantizeArguments)

void main() {
  load_table(a.w.table);
  const int runs = ceil_div(a.w.columns, 16);
  const Index place = thread_of_grid() / runs;
  if (place >= a.rows) return;
  const int run = int(thread_of_grid() - place * runs), row = integer_or(a.ids, place, int(place));
  const mat4 values = uint(row) < uint(a.w.rows) ? weights_of(a.w, row_of(a.w, 0, row), run / 2, run % 2, 1) : mat4(0);
  write_eight(a.to, place, 16 * run, a.w.columns, mat2x4(values[0], values[1]));
  if (16 * run + 8 < a.w.columns) write_eight(a.to, place, 16 * run + 8, a.w.columns, mat2x4(values[2], values[3]));
}
