// A workgroup has 64 columns of a head. Eight threads stand abreast, and the teams that they make share the parts.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "offload/vulkan/workgroup.glsl"
#include "ops/attention/vulkan/arguments.h"
#include "ops/common/vulkan/rows.glsl"

FERRY_ARGUMENTS(MergeArguments)

layout(constant_id = 2) const int kKnown = kAnyRows;

const int kTeams = kThreads / 8, kHeld = 4;  // a team's first parts, which it fetches before the largest is known

shared vec4 of_threads[2 * kThreads];
shared float masses[kTeams];

uint row;
int column;

float lse_of(int part) { return FLOAT(a.part_lse, part * a.rows + row); }
mat2x4 values_of(int part) { return read_eight(known(a.parts, kKnown), part * a.rows + row, column, a.width); }

float lses[kHeld], largest = -kInfinity, mass = 0;
mat2x4 held[kHeld], sum = mat2x4(0);

void hold(int i, int part) {
  lses[i] = -kInfinity, held[i] = mat2x4(0);
  if (part < a.count) lses[i] = lse_of(part), held[i] = values_of(part);
}

void add(float lse, mat2x4 values) {
  if (isinf(lse)) return;
  const float weight = exact_exp(lse - largest);
  mass += weight, sum += values * weight;
}

void main() {
  const int pieces = ceil_div(a.width, 64), first = int(workgroup() % pieces) * 64, team = thread() / 8;
  row = workgroup() / pieces, column = min(first + thread() % 8 * 8, a.width - 1 & ~7);
  [[unroll]] for (int i = 0; i < kHeld; ++i)
    hold(i, team + i * kTeams);
  for (int part = thread(); part < a.count; part += kThreads) {
    const float own = lse_of(part);
    if (own > largest && !isinf(own)) largest = own;
  }
  largest = workgroup_max(largest);
  [[unroll]] for (int i = 0; i < kHeld; ++i)
    add(lses[i], held[i]);
  for (int part = team + kHeld * kTeams; part < a.count; part += kTeams) add(lse_of(part), values_of(part));
  of_threads[2 * thread()] = sum[0], of_threads[2 * thread() + 1] = sum[1];
  if (thread() % 8 == 0) masses[team] = mass;
  barrier();
  if (thread() >= min(64, a.width - first)) return;
  vec2 total = vec2(0);  // the mass, and the sum
  for (int i = 0; i < kTeams; ++i) total += vec2(masses[i], of_threads[16 * i + thread() / 4][thread() % 4]);
  if (a.lse != 0 && first + thread() == 0) FLOAT(a.lse, row) = total.x == 0 ? -kInfinity : largest + exact_log(total.x);
  const uint token = row / a.heads;
  const Address to = a.to + token / a.queries * a.to_batch + token % a.queries * a.to_token + row % a.heads * a.to_head;
  write_activation(a.to_type, to + uint(first + thread()) * size_of(a.to_type), total.x == 0 ? 0 : total.y / total.x);
}
