// The thresholds of top-k and top-p. A workgroup has a row.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/sampling/vulkan/draw.glsl"

#include "ops/common/vulkan/select.glsl"

layout(constant_id = 2) const int kType = kF32;

RowFilters filters;
float top;
bool by_mass;

uint key_at(int column) { return order_key(read(known(a.logits, kType), workgroup(), column)); }
uint64_t weight_of(uint key) {
  return by_mass ? uint64_t(exact_exp(log_odds(score_of(key), top, filters.temperature)) * power_of_two(39)) : 1ul;
}

void main() {
  filters = filters_of(workgroup());
  top = candidate_score(best_of(a.likeliest, workgroup()));
  uint least = 0;
  [[dont_unroll]] for (int pass = 0; pass < 2 && filters.temperature > 0; ++pass) {
    by_mass = pass == 1;
    if (by_mass ? filters.top_p < 1 : filters.top_k < a.columns)
      least = find_cut(a.columns, least, by_mass ? 0 : filters.top_k, filters.top_p).key;
  }
  if (thread() == 0) U32(a.to + 4 * Index(workgroup())).at = least;
}
