// A thread has a row.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/sampling/vulkan/arguments.h"

FERRY_ARGUMENTS(AdvanceArguments)

void main() {
  const Index row = thread_of_grid();
  if (row >= a.rows) return;
  INTEGER(a.history, Index(INTEGER(a.steps, row)++) * a.rows + row) = INTEGER(a.ids, row);
  ++INTEGER(a.lengths, row), ++U64(a.counters + 8 * row).at;
}
