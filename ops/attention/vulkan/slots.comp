// A thread has a position.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/attention/vulkan/arguments.h"
#include "ops/common/vulkan/paging.glsl"

FERRY_ARGUMENTS(SlotArguments)

void main() {
  const Index i = thread_of_grid();
  if (i < a.count)
    INTEGER(a.slots, i) = slot_if_seen(a.paging, keys_of(a.paging, int(i / a.each)), INTEGER(a.positions, i));
}
