// The stages of pooled attention.
#pragma once

#include "ops/pooled/tuned/head.hpp"
#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

template <class Job>
FERRY_DEVICE void run_job(const Job& job, Word item) {
  const Word wave = item * kWaves + wave_index(), token = wave / Word(job.waves);
  if (token < Word(job.tokens)) job.template run<kWaveWidth>(int(token), int(wave - token * job.waves), lane());
}

/// Merges a lane's four of all parts, beside the sink. Gives their sum, and leaves the factor on it.
FERRY_DEVICE Four merge_parts(const pooled::Heads& p, int row, int column, float sink, float& factor) {
  constexpr int kBatch = kTarget.scalar_loads ? 8 : 24;
  constexpr float kLog2e = 1.44269504f;
  const int rows = p.tokens * p.heads;
  float largest = sink, mass = sink == -kInfinity ? 0 : 1;
  Four sum = {};
#pragma unroll 1
  for (int first = 0; first < p.parts; first += kBatch) {
    const auto place = [&](int i) { return lesser(first + i, p.parts - 1) * rows + row; };
    const float lse = p.lse[place(lane())], own = lane() < kBatch && first + lane() < p.parts ? lse : -kInfinity;
    Dual fours[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      fours[i] = *reinterpret_cast<const Dual*>(static_cast<const bf16*>(p.from) + place(i) * packed::kRank + column);
    const float peak = fmaxf(largest, wave_max(own)), base = peak == -kInfinity ? 0 : peak;
    const float shrink = quick_exp2((largest - base) * kLog2e), weight = quick_exp2((own - base) * kLog2e);
    largest = peak, mass = mass * shrink + wave_sum(weight);
#pragma unroll
    for (float& value : sum.value) value *= shrink;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float its = shuffle(weight, i);
#pragma unroll
      for (int c = 0; c < 4; ++c) sum.value[c] += its * widened(fours[i]).value[c];
    }
  }
  factor = mass == 0 ? 0 : quick_reciprocal(mass);
  return sum;
}

/// A wave has a query, which comes from a mirror; or one four of a result for each lane.
template <class Place>
FERRY_DEVICE void turn_heads(const pooled::Heads& given, Word item, Place& place) {
  using tuned::HeadTurner;
  const Word wave = item * kWaves + wave_index(), all = given.tokens * given.waves;
  const int own = int(lesser(wave, all - 1)), token = int(Word(own) / Word(given.waves));
  const int row = given.lse ? own / HeadTurner::kFours : own, head = row - token * given.heads;
  const float sink = given.lse ? given.sinks[head] : 0;
  const HeadTurner turner{given, token};
  const Word seen = place.glance();
  Dual fours[turner.kFours] = {};
  if (!given.lse && !place.stopped) {
    const int start = token * int(given.from_token) + head * int(given.from_head);
    place.take(fours, [&](int i) { return Wanted{nullptr, start + turner.column(i)}; });
  }
  place.settle(seen);
  if (wave >= all || place.stopped) return;
  const pooled::Heads& p = place.again(given);
  const auto store = [&](int column, const Dual& four) {
    place.mirror(row * p.padded + column, four);
    *reinterpret_cast<Dual*>(static_cast<bf16*>(p.to) + row * p.padded + column) = four;
  };
  if (!p.lse) return turner.write(p, fours, turner.norm(p, fours), store);
  const int four = own % turner.kFours;
  float factor = 0;
  const Four sum = merge_parts(p, row, turner.column(four), sink, factor);
  store(turner.column(four), turner.finished(sum, factor, four == turner.kFours - 1));
}

}  // namespace ferry::resident
