// The body of tuned sampling. Probabilities are tallied as integers, so their order of arrival changes no bit.
#pragma once

#include "offload/arch/tile.hpp"
#include "ops/common/race.hpp"
#include "ops/sampling/tuned/passes.hpp"

namespace ferry::tuned::drawing {

using namespace tile;

template <int kThreads>
class Sampler {
 public:
  using Wide = std::uint64_t;
  struct Shared {
    Word halves[kBins][2];
    Wide totals[kBins], bests[kThreads / kWaveWidth];
    Search found;
  };

  template <class Place>
  static FERRY_DEVICE void run(const Draw& p, Word item, Place place) {
    place.ready();
    if (p.pass == Phase::pick) {
      const Wide best = best_of(p, p.drawn, item);
      if (threadIdx.x == 0)
        p.ids[item] = p.strict && candidate_score(best) == kInfinity ? kNotFinite : candidate_index(best);
      return;
    }
    const Word row = item / Word(p.segments);
    const Wide top = p.pass == Phase::peak ? 0 : best_of(p, p.likeliest, row);
    const Search search = p.tallied > 0 ? resume(p, row) : Search{0, 0, Wide(filters(p, row).top_k)};
    p.pass == Phase::tally ? tally(place.again(p), item, candidate_score(top), search)
                           : find_best(place.again(p), item, top, search.floor, place);
  }

 private:
  static_assert(kThreads >= kBins);
  static FERRY_DEVICE Shared& shared() { return dynamic_shared<Shared>(); }
  static FERRY_DEVICE Filters filters(const Draw& p, Word row) {
    Filters own = p.usual;
    if (p.each) own = p.each[row];
    return own;
  }

  static FERRY_DEVICE Wide wide_shuffle(Wide value, int from) {
    return Wide{shuffle(Word(value >> 32), from)} << 32 | shuffle(Word(value), from);
  }
  static FERRY_DEVICE Wide wave_best(Wide value) {
    const Word high = wave_max(Word(value >> 32));
    return Wide{high} << 32 | wave_max(Word(value >> 32) == high ? Word(value) : 0);
  }
  static FERRY_DEVICE Wide best_of(const Draw& p, const Wide* candidates, Word row) {
    return wave_best(candidates[Index{row} * p.segments + lesser(lane(), p.segments - 1)]);
  }

  // Calls `visit(first token, order_keys)` for this thread's runs of four logits in a segment. Past the end, keys are
  // 0.
  template <class Visit>
  static FERRY_DEVICE void for_each_run(const Draw& p, Word item, Visit visit) {
    const Word row = item / Word(p.segments), size = 4 * (Word(p.columns - 1) / (4 * p.segments) + 1);
    const int begin = int((item - row * p.segments) * size), end = lesser(begin + int(size), p.columns);
    const auto load = [&](int first) {
      if (p.in_quads)
        return load_quad(static_cast<const float*>(p.logits) + row * p.stride + lesser(first, p.columns - 4));
      Quad logits;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        logits.word[i] = bits_of(read_activation(p.type, p.logits, row * p.stride + lesser(first + i, p.columns - 1)));
      return logits;
    };
    Quad ahead = load(begin + 4 * int(threadIdx.x));
#pragma unroll 1
    for (int first = begin + 4 * int(threadIdx.x); first < end; first += 4 * kThreads) {
      Quad keys;
#pragma unroll
      for (int i = 0; i < 4; ++i) keys.word[i] = first + i < end ? order_key(float_of(ahead.word[i])) : 0;
      ahead = load(first + 4 * kThreads);
      visit(first, keys.word);
    }
  }

  // Takes the tally before this pass into the search. After its last byte, the cut becomes the floor.
  static FERRY_DEVICE Search resume(const Draw& p, Word row) {
    const int before = p.tallied - 1;
    const Index turn = Index{before % 2} * p.rows + row;
    if (threadIdx.x < kBins) {
      const Wide* bin = p.tallies + turn * p.segments * kBins + (kBins - 1 - threadIdx.x);
      Wide total = 0;
#pragma unroll 8
      for (int s = 0; s < p.segments; ++s) total += bin[s * kBins];
      shared().totals[threadIdx.x] = total;
    }
    const Search search = p.searches[turn];
    if (threadIdx.x == 0) shared().found = search;  // which stands if there is nothing to draw
    barrier();
    // A top_p of 1 keeps even those that are too unlikely to weigh anything.
    const float top_p = filters(p, row).top_p;
    if (wave_index() == 0 && (before < p.counting || top_p < 1))
      find_digit(search, before % kDigits, before == p.counting ? top_p : 0);
    barrier();
    const Search found = shared().found;
    return p.tallied % kDigits == 0 ? Search{0, greater(found.prefix, found.floor), 0} : found;
  }

  // By one wave. With a `fraction`, that much of the total is needed.
  static FERRY_DEVICE void find_digit(const Search& search, int digit, float fraction) {
    constexpr int kEach = kBins / kWaveWidth;
    const Wide* own = shared().totals + kEach * lane();
    Wide sum = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) sum += own[i];
    Wide through = sum;
#pragma unroll
    for (int step = 1; step < kWaveWidth; step *= 2) {
      const Wide other = wide_shuffle(through, greater(lane() - step, 0));
      through += lane() >= step ? other : 0;
    }
    const Wide total = wide_shuffle(through, kWaveWidth - 1);
    Wide needed = fraction > 0 ? lesser(Wide(double(total) * fraction) + 1, total) : search.needed;
    if (needed <= through - sum || needed > through) return;
    int i = 0;
#pragma unroll 1
    for (needed -= through - sum; needed > own[i]; ++i) needed -= own[i];
    shared().found = {search.prefix | Word(kBins - 1 - kEach * lane() - i) << (24 - 8 * digit), search.floor, needed};
  }

  static FERRY_DEVICE void tally(const Draw& p, Word item, float top, const Search& search) {
    auto& halves = shared().halves;
    if (threadIdx.x < kBins) halves[threadIdx.x][0] = halves[threadIdx.x][1] = 0;
    barrier();
    const int shift = 24 - 8 * (p.tallied % kDigits);
    const bool by_mass = p.tallied >= p.counting;
    const float temperature = filters(p, item / Word(p.segments)).temperature;
    const Word floor = by_mass ? greater(search.floor, order_key(-kInfinity) + 1) : 1;
    for_each_run(p, item, [&](int, const Word(&keys)[4]) {
#pragma unroll
      for (const Word key : keys) {
        const Word bin = (key - search.prefix) >> shift;
        if (key < greater(floor, search.prefix) || bin >= kBins) continue;
        const Wide weight = by_mass ? Wide(expf(log_odds(score_of(key), top, temperature)) * 0x1p39f) : 1;
        const Word carry = shared_add(halves[bin][0], Word(weight)) + Word(weight) < Word(weight);
        if (const Word high = Word(weight >> 32) + carry) shared_add(halves[bin][1], high);
      }
    });
    barrier();
    const Index turn = Index{p.tallied % 2} * p.rows;
    if (threadIdx.x < kBins)
      p.tallies[(turn * p.segments + item) * kBins + threadIdx.x] =
          Wide{halves[threadIdx.x][1]} << 32 | halves[threadIdx.x][0];
    if (threadIdx.x == 0 && item % Word(p.segments) == 0) p.searches[turn + item / Word(p.segments)] = search;
  }

  // By logit, or by the race among the tokens that pass the filters.
  template <class Place>
  static FERRY_DEVICE void find_best(const Draw& p, Word item, Wide likeliest, Word floor, Place place) {
    const Filters own = filters(p, item / Word(p.segments));
    const bool races = p.pass == Phase::race && own.temperature > 0;
    const std::int64_t counter = races ? p.counters[item / Word(p.segments)] : 0;
    // The likeliest token is always kept. Few others come near it, and only those need their logarithms.
    const float top = candidate_score(likeliest),
                bar = races ? handicap(race_number(own.seed, candidate_index(likeliest), counter)) + 0.01f : 0;
    Wide best = candidate(-kInfinity, 0);
    Word below_least = races && top == kInfinity ? 0 : ~0U;  // a number, as a flag would take scalar registers
    for_each_run(p, item, [&](int first, const Word(&keys)[4]) {
      const Philox bits = races ? philox(own.seed, first / 4, counter) : Philox{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        below_least = lesser(below_least, keys[i] - 1);
        if (keys[i] < greater(floor, order_key(-kInfinity) + 1)) continue;
        float score = score_of(keys[i]);
        if (races) {
          score = log_odds(score, top, own.temperature);
          const float number = race_number(bits.words[i]);
          if (score < own.least_odds || number > quick_exp2((score + bar) * 1.44269504f)) continue;
          score -= handicap(number);
        }
        best = greater(best, candidate(score, first + i));
      }
    });
    best = wave_best(place.again(p).strict && is_lowest(below_least + 1) ? kSpoilt : best);
    if (lane() == 0) shared().bests[wave_index()] = best;
    barrier();
    best = wave_best(shared().bests[lane() % (kThreads / kWaveWidth)]);
    if (threadIdx.x == 0) (place.again(p).pass == Phase::race ? p.drawn : p.likeliest)[item] = best;
  }
};

}  // namespace ferry::tuned::drawing
