// A workgroup has 64 columns of a head. Eight threads stand abreast, and the rest share the parts.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "offload/vulkan/workgroup.glsl"
#include "ops/attention/vulkan/arguments.h"
#include "ops/common/vulkan/rows.glsl"

FERRY_ARGUMENTS(MergeArguments)

shared vec4 of_threads[2 * kThreads];

void main() {
  const int pieces = ceil_div(a.width, 64), first = int(workgroup() % pieces) * 64, column = first + thread() % 8 * 8;
  const uint row = workgroup() / pieces, token = row / a.heads;
  float largest = -kInfinity, mass = 0;
  for (int s = thread(); s < a.count; s += kThreads) {
    const float own = FLOAT(a.part_lse, s * a.rows + row);
    if (own > largest && !isinf(own)) largest = own;
  }
  largest = workgroup_max(largest);
  mat2x4 sum = mat2x4(0);
  for (int s = thread() / 8; s < a.count; s += kThreads / 8) {
    const float own = FLOAT(a.part_lse, s * a.rows + row), weight = exact_exp(own - largest);
    if (isinf(own)) continue;
    if (thread() % 8 == 0) mass += weight;
    if (column < a.width) sum += read_eight(a.parts, s * a.rows + row, column, a.width) * weight;
  }
  of_threads[2 * thread()] = sum[0], of_threads[2 * thread() + 1] = sum[1];
  mass = workgroup_sum(mass);
  if (a.lse != 0 && first + thread() == 0) FLOAT(a.lse, row) = mass == 0 ? -kInfinity : largest + exact_log(mass);
  if (thread() >= min(64, a.width - first)) return;
  float result = 0;
  for (int i = thread() / 4; i < 2 * kThreads; i += 16) result += of_threads[i][thread() % 4];
  const Address to = a.to + token / a.queries * a.to_batch + token % a.queries * a.to_token + row % a.heads * a.to_head;
  write_activation(a.to_type, to + uint(first + thread()) * size_of(a.to_type), mass == 0 ? 0 : result / mass);
}
