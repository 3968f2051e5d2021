// A workgroup has a row.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "offload/vulkan/workgroup.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/reduce/vulkan/arguments.h"

FERRY_ARGUMENTS(ReduceArguments)

void main() {
  float largest = -kInfinity, mass = 0;
  for (int j = thread(); j < a.columns; j += kThreads)
    largest = max(largest, score_of(order_key(read(a.from, workgroup(), j))));
  largest = workgroup_max(largest);
  if (largest == -kInfinity) largest = 0;
  for (int j = thread(); j < a.columns; j += kThreads) mass += exact_exp(read(a.from, workgroup(), j) - largest);
  mass = workgroup_sum(mass);
  for (int j = thread(); j < a.columns; j += kThreads)
    write(a.to, workgroup(), j, mass == 0 ? 0 : exact_exp(read(a.from, workgroup(), j) - largest) / mass);
}
