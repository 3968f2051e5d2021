// The body of tuned routing: one wave a token, with its scores in registers.
#pragma once

#include "offload/arch/tile.hpp"
#include "ops/moe/tuned/route.hpp"

namespace ferry::tuned::routing {

using namespace tile;

constexpr int kMostExperts = 512, kMostChosen = 32, kEach = kMostExperts / kWaveWidth;

struct alignas(16) Scores {
  float p[kMostExperts];
  Word keys[kMostExperts], merits[64];  // by `order_key`
};

FERRY_DEVICE int expert_at(int i) { return i * kWaveWidth + lane(); }

FERRY_DEVICE float sigmoid(float logit) { return 1 / (1 + expf(-logit)); }

FERRY_DEVICE void score(const Route& r, Index token, Scores& scores, Word (&keys)[kEach]) {
  float logits[kEach], biases[kEach], largest = -kInfinity, sum = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int expert = lesser(expert_at(i), r.experts - 1);
    logits[i] = score_of(order_key(read_activation(r.type, r.logits, token * r.stride + expert)));
    biases[i] = r.bias ? r.bias[expert] : 0;
    largest = greater(largest, logits[i]);
  }
  // The cases apart keep a row of infinities from making NaN.
  const auto relative = [&](float logit) {
    return logit == -kInfinity ? 0 : logit == largest ? 1 : expf(logit - largest);
  };
  if (r.softmax) {
    largest = wave_max(largest);
#pragma unroll
    for (int i = 0; i < kEach; ++i) sum += expert_at(i) < r.experts ? relative(logits[i]) : 0;
    sum = greater(wave_sum(sum), 1.0f);
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    keys[i] = 0;
    if (expert_at(i) >= r.experts) continue;
    const float p = r.softmax ? relative(logits[i]) / sum : r.softplus ? sqrt_softplus(logits[i]) : sigmoid(logits[i]);
    scores.p[expert_at(i)] = p;
    scores.keys[expert_at(i)] = keys[i] = order_key(p + biases[i]);
  }
  wave_barrier();
}

FERRY_DEVICE void close_groups(const Route& r, Scores& scores, Word (&keys)[kEach]) {
  const int members = r.experts / r.groups;
  for (int group = lane(); group < r.groups; group += kWaveWidth) {
    Word best = 0, second = 0;
    for (int i = 0; i < members; ++i) {
      const Word key = scores.keys[group * members + i];
      second = greater(second, lesser(best, key));
      best = greater(best, key);
    }
    scores.merits[group] = r.softmax || members == 1 ? best : order_key(score_of(best) + score_of(second));
  }
  wave_barrier();
  std::uint64_t open = 0;
  for (int first = 0; first < r.groups; first += kWaveWidth) {
    const int group = lesser(first + lane(), r.groups - 1);
    int ahead = 0;
    for (int other = 0; other < r.groups; ++other)
      ahead += candidate(score_of(scores.merits[other]), other) > candidate(score_of(scores.merits[group]), group);
    open |= ballot(ahead < r.kept_groups) << first;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    if (!(open >> lesser(expert_at(i) / members, 63) & 1)) keys[i] = 0;
}

FERRY_DEVICE int take_best(Word (&keys)[kEach]) {
  Word best = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) best = greater(best, keys[i]);
  best = wave_max(best);
  int first = kMostExperts;
#pragma unroll
  for (int i = kEach - 1; i >= 0; --i) first = keys[i] == best ? expert_at(i) : first;
  first = int(~wave_max(~Word(first)));
#pragma unroll
  for (int i = 0; i < kEach; ++i) keys[i] = expert_at(i) == first ? 0 : keys[i];
  return first;
}

// Lane j gets the j-th.
FERRY_DEVICE int fixed_choice(const Route& r, Index token) {
  return r.table[clamp_index(r.tokens[token], 0, r.vocabulary - 1) * r.k + lesser(lane(), r.k - 1)];
}

// Lane j has the j-th expert.
FERRY_DEVICE void write_choice(const Route& r, Index token, const Scores& scores, int mine) {
  const Index at = token * (r.k + r.shared) + lane();
  const float p = lane() < r.k ? scores.p[mine] : 0, sum = wave_sum(p);
  if (lane() >= r.k + r.shared) return;
  r.ids[at] = lane() < r.k ? mine : r.experts + lane() - r.k;
  r.weights[at] = lane() < r.k ? p / (r.normalize ? sum + 1e-20f : 1) * r.scale : 1;
}

FERRY_DEVICE void route_token(const Route& r, Index token, Scores& scores) {
  Word keys[kEach];
  score(r, token, scores, keys);
  if (r.kept_groups < r.groups) close_groups(r, scores, keys);
  int mine = r.table ? fixed_choice(r, token) : 0;
#pragma unroll 1
  for (int j = 0; j < r.k && !r.table; ++j)
    if (const int expert = take_best(keys); j == lane()) mine = expert;
  write_choice(r, token, scores, mine);
}

}  // namespace ferry::tuned::routing
