// A radix search for the cut, four bits of the key in each of eight passes. A pass tallies, by their next digit, the
// scores that agree with the digits found so far. Tallies are integers, so their order of summation does not matter,
// and nothing is kept in a buffer that could overflow.
//
// Waves that share a row meet between passes at the end of a launch. A row with one wave needs one launch in all.
#include "ops/common/race.hpp"
#include "ops/common/select.hpp"

namespace ferry {
namespace {

constexpr int kBins = 16, kPasses = 8;
constexpr float kMassUnit = 0x1p39f;  // of the likeliest token, so that 2^24 tokens fit 63 bits

using Tally = std::uint64_t[kBins];

// Fixes the next digit: the highest at which the tallies, summed from the top, reach what is still needed.
// Returns whether all scores with that digit are needed.
FERRY_INLINE bool descend(Cut& cut, const Tally& whole, const Tally& before, int shift) {
  bool found = false, all = false;
  FERRY_UNROLL for (int digit = kBins - 1; digit >= 0; --digit) {
    if (found) continue;
    found = whole[digit] >= cut.ties || digit == 0;
    if (found) {
      cut.key |= std::uint32_t(digit) << shift;
      cut.tied_before = before[digit];
      all = whole[digit] == cut.ties;
    } else {
      cut.ties -= whole[digit];
      cut.above_before += before[digit];
    }
  }
  return all;
}

// One pass over a wave's share of a row.
struct DigitPass {
  // Calls `visit(digit, key)`, with the digit -1 for a score that is out of the running.
  template <class Visit>
  FERRY_INLINE void for_each_digit(Visit visit) const {
    const std::uint32_t known = ~std::uint32_t{kBins - 1} << shift;
    for_each_key(type, scores, first, share, lane, [&](Index, std::uint32_t key) {
      visit((key & known) == cut.key && key >= cut.floor ? int(key >> shift) & (kBins - 1) : -1, key);
    });
  }

  // On a GPU, lane b counts the lanes whose digit is b, from a ballot for each of the digit's bits.
  FERRY_INLINE void count(Tally& tally) const {
    if constexpr (wave::kWidth < kBins) {
      FERRY_UNROLL for (std::uint64_t& bin : tally) bin = 0;
      for_each_digit([&](int digit, std::uint32_t) { tally[digit & (kBins - 1)] += digit >= 0; });
    } else {
      std::uint32_t mine = 0;
      for_each_digit([&](int digit, std::uint32_t) {
        std::uint64_t same = wave::ballot(digit >= 0);
        FERRY_UNROLL for (int bit = 1; bit < kBins; bit *= 2) {
          same &= wave::ballot(digit & bit) ^ (lane & bit ? 0 : ~std::uint64_t{0});
        }
        mine += __builtin_popcountll(same);
      });
      FERRY_UNROLL for (int b = 0; b < kBins; ++b) tally[b] = wave::shuffle(mine, b);
    }
  }

  FERRY_INLINE void weigh(float top, float temperature, Tally& tally) const {
    FERRY_UNROLL for (std::uint64_t& bin : tally) bin = 0;
    for_each_digit([&](int digit, std::uint32_t key) {
      if (digit < 0) return;
      const auto mass = std::uint64_t(std::exp(log_odds(score_of(key), top, temperature)) * kMassUnit);
      // An index known only at run time would move the tally out of registers.
      FERRY_UNROLL for (int b = 0; b < kBins; ++b) tally[b] += digit == b ? mass : 0;
    });
    wave::sum_each(tally, lane);
  }

  Type type;
  const void* scores;
  Index first;
  Share share;
  int lane;
  Cut cut;
  int shift;
};

// Without `largest`, each score weighs 1 and k are wanted.
void search(const Launch& launch, const ConstView& view, const std::int32_t* lengths, Index usual_k,
            const std::uint64_t* largest, float usual_temperature, float usual_fraction, bool within_cuts,
            const Selection& selection, const Filters* each, int first_pass, int last_pass) {
  const Index columns = view.extent(1), stride = view.stride(0), segments = selection.segments;
  const Index items = view.extent(0) * segments;
  const Type type = view.type();
  const void* scores = view.data();
  Cut* cuts = selection.cuts;
  std::uint64_t* tallies = selection.tallies;
  const Grid grid = launch.grid(items);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk)                                                         \
    is_device_ptr(scores, lengths, largest, cuts, tallies, each) FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    const Index item = wave::item(id);
    const int lane = wave::lane(id);
    const Share share{item, segments, columns, lengths};
    const Index row_item = share.row * segments;
    const float top = largest ? candidate_score(best_candidate(largest + row_item, segments, lane)) : 0;
    const Index k = each ? each[share.row].top_k : usual_k;
    const float temperature = each ? each[share.row].temperature : usual_temperature;
    const float fraction = each ? each[share.row].top_p : usual_fraction;
    Cut cut = first_pass > 0 ? cuts[item] : Cut{0, greater(within_cuts ? cuts[item].key : 0, 1U), 0, 0, 0};

    Tally whole = {};
#pragma GCC unroll 1
    for (int pass = first_pass; pass <= last_pass; ++pass) {
      const int shift = 4 * (kPasses - 1 - pass);
      if (pass > 0) {
        Tally before = {};
        if (segments > 1) {
          const std::uint64_t* theirs = tallies + ((pass - 1) % 2 * items + row_item) * kBins;
          for (Index s = lane; s < segments; s += wave::kWidth) {
            FERRY_UNROLL for (int b = 0; b < kBins; ++b) {
              whole[b] += theirs[s * kBins + b];
              if (row_item + s < item) before[b] += theirs[s * kBins + b];
            }
          }
          wave::sum_each(whole, lane);
          wave::sum_each(before, lane);
        }
        if (pass == 1) {
          std::uint64_t all = 0;
          FERRY_UNROLL for (int b = 0; b < kBins; ++b) all += whole[b];
          cut.ties = lesser(largest ? greater<std::uint64_t>(std::ceil(double(all) * fraction), 1) : k, all);
        }
        // The digits so far, followed by zeros, are then a cut too. Only a wave with a whole row may stop there, since
        // others need the count of what lies above it in earlier segments.
        if (descend(cut, whole, before, shift + 4) && segments == 1 && !largest) break;
      }
      if (pass == kPasses) break;

      const DigitPass current{type, scores, share.row * stride, share, lane, cut, shift};
      largest ? current.weigh(top, temperature, whole) : current.count(whole);
      if (segments == 1 || lane != 0) continue;
      FERRY_UNROLL for (int b = 0; b < kBins; ++b) tallies[(pass % 2 * items + item) * kBins + b] = whole[b];
    }
    // The whole mass takes in those too unlikely to weigh anything.
    if (largest && fraction == 1 && last_pass == kPasses) cut.key = cut.floor;
    // Every lane has read the old cut by now, as all have met in a shuffle.
    if (lane == 0) cuts[item] = cut;
  }
}

template <class Search>
void run_passes(const Selection& selection, Search search) {
  if (selection.segments == 1) return search(0, kPasses);
  for (int pass = 0; pass <= kPasses; ++pass) search(pass, pass);
}

}  // namespace

Selection::Selection(const Launch& launch, const ConstView& scores, Carver& carver) {
  // Sharing a row costs eight more launches, which a row of a few thousand scores does not repay.
  const Index rows = scores.extent(0), columns = scores.extent(1);
  const Index waves = lesser<Index>(launch.waves_to_fill(), 4096) / greater<Index>(rows, 1);
  segments = columns <= 8192 || waves < 4 ? 1 : lesser(waves, lesser<Index>(columns / 1024, 128));
  cuts = carver.take<Cut>(rows * segments);
  tallies = carver.take<std::uint64_t>(segments > 1 ? 2 * rows * segments * kBins : 0);
}

void cut_by_count(const Launch& launch, const ConstView& scores, const std::int32_t* lengths, Index k,
                  const Selection& selection, const Filters* each) {
  run_passes(selection, [&](int first, int last) {
    search(launch, scores, lengths, k, nullptr, 0, 0, false, selection, each, first, last);
  });
}

void cut_by_mass(const Launch& launch, const ConstView& logits, const std::uint64_t* largest, float temperature,
                 float fraction, bool within_cuts, const Selection& selection, const Filters* each) {
  run_passes(selection, [&](int first, int last) {
    search(launch, logits, nullptr, 0, largest, temperature, fraction, within_cuts, selection, each, first, last);
  });
}

}  // namespace ferry
