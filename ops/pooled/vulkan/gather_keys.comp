// `pooled::Gather`. A thread has eight columns of a key.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/common/vulkan/caches.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/pooled/vulkan/arguments.h"

FERRY_ARGUMENTS(GatherArguments)

void main() {
  const int pieces = ceil_div(a.padded, 8), row = int(thread_of_grid() / pieces),
            column = 8 * int(thread_of_grid() - Index(row) * pieces);
  if (row >= a.count) return;
  const int slot = INTEGER(a.slots, row);
  if (column == 0) INTEGER(a.copies, row) = slot < 0 ? -1 : row;
  if (slot < 0) return;
  const Key key = slot < a.border ? key_at(a.kind, a.pooled, a.pooled_stride, a.pooled_page, slot)
                                  : key_at(a.kind, a.window, a.window_stride, a.window_page, slot - a.border);
  write_eight(a.keys, row, column, a.padded,
              column < a.width ? entries_of(a.kind, a.keys.type, a.whole != 0, key, column, a.width) : mat2x4(0));
}
