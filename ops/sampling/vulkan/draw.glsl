// What the passes of a draw share. They are those of ops/sampling/sampling_omp.cpp.
#include "offload/vulkan/functions.glsl"
#include "offload/vulkan/workgroup.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/sampling/vulkan/arguments.h"

FERRY_ARGUMENTS(SampleArguments)

RowFilters filters_of(uint row) {
  const Index first = 6 * Index(row);
  const ivec2 seed = unpack32(a.usual.seed);
  return RowFilters(float_or(a.each, first, a.usual.temperature), float_or(a.each, first + 1, a.usual.top_p),
                    float_or(a.each, first + 2, a.usual.least_odds), integer_or(a.each, first + 3, a.usual.top_k),
                    pack64(ivec2(integer_or(a.each, first + 4, seed.x), integer_or(a.each, first + 5, seed.y))));
}
float log_odds(float logit, float largest, float temperature) {
  return logit == largest ? 0 : (logit - largest) / temperature;
}

uint64_t best_of(Address candidates, uint row) {
  uint64_t best = 0;
  for (int s = thread(); s < a.segments; s += kThreads)
    best = max(best, U64(candidates + 8 * (Index(row) * a.segments + s)).at);
  return workgroup_max(best);
}
