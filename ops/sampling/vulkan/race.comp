// A segment's best candidate: by logit; or once the likeliest is known, by the race of ops/common/race.hpp.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/sampling/vulkan/draw.glsl"

float race_number(uint64_t seed, int token, uint64_t counter) {
  uvec4 words = uvec4(token >> 2, 0, unpack32(counter));
  uvec2 key = unpack32(seed), high, low;
  for (int turn = 0; turn < 10; ++turn, key += uvec2(0x9E3779B9u, 0xBB67AE85u)) {
    umulExtended(uvec2(0xCD9E8D57u, 0xD2511F53u), words.zx, high, low);
    words = uvec4(high ^ words.yw ^ key, low).xzyw;
  }
  return min((float(words[token & 3]) + 0.5) * power_of_two(-32), 0.99999994);
}

void main() {
  const uint row = workgroup() / a.segments;
  const int each = ceil_div(a.columns, a.segments), first = int(workgroup() % a.segments) * each;
  const RowFilters filters = filters_of(row);
  const bool races = a.likeliest != 0 && filters.temperature > 0;
  const float top = a.likeliest != 0 ? candidate_score(best_of(a.likeliest, row)) : 0;
  const uint lowest = order_key(-kInfinity), least = max(uint(integer_or(a.cuts, row, 0)), lowest + 1);
  uint64_t best = candidate(a.strict != 0 && top == kInfinity ? kInfinity : -kInfinity, 0);
  for (int token = first + thread(); token < min(first + each, a.columns); token += kThreads) {
    const uint key = order_key(read(a.logits, row, token));
    if (a.strict != 0 && key == lowest) best = candidate(kInfinity, 0);
    float score = races ? log_odds(score_of(key), top, filters.temperature) : score_of(key);
    if (key < least || races && score < filters.least_odds) continue;
    if (races) score -= exact_log(-log1p(-race_number(filters.seed, token, U64(a.counters + 8 * Index(row)).at)));
    best = max(best, candidate(score, token));
  }
  best = workgroup_max(best);
  if (thread() == 0) U64(a.to + 8 * Index(workgroup())).at = best;
}
