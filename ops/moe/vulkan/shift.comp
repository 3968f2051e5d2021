// A thread has an id.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/moe/vulkan/arguments.h"

FERRY_ARGUMENTS(ShiftArguments)

void main() {
  if (thread_of_grid() < a.count) INTEGER(a.to, thread_of_grid()) = INTEGER(a.from, thread_of_grid()) - a.first;
}
