// Portable MLA on the matrix units. A team takes 32 heads of one token and one split of its keys, which pass through
// team memory a tile at a time. Four waves share each band of heads. They score half of a tile's keys over half of the
// width each, add their parts in team memory, and then each sums a quarter of the values.
#include <cmath>

#include "offload/omp/stage.hpp"
#include "ops/attention/kernels.hpp"
#include "ops/common/key_dots.hpp"

namespace ferry::latent {
namespace {

using packed::kBlock, packed::kRank, packed::kWidth;

constexpr int kKeys = 32, kTeamHeads = 32;

struct Arguments {
  const bf16* q;
  const std::byte* cache;
  Paging paging;
  void* out;
  float* lse;
  int tokens, heads, splits;
  float scale;
  Type out_type;
};

// A packed key's codes are exact in bf16. Its scales multiply its scores, and then its weight.
template <bool kPacked>
struct LatentKernel {
  using Arguments = latent::Arguments;
  using M = team::MmaFor<bf16>;
  static constexpr int kThreads = 256, kRegisters = 255;
  static constexpr int kWaveRows = greater(kTeamHeads * 4 * wave::kWidth / kThreads, M::kRows);
  static constexpr int kDown = kWaveRows / M::kRows, kLines = kDown * M::kRuns;
  static constexpr int kRun = sizeof(typename M::Run) / 2, kParts = M::kDepth / kRun;
  static constexpr int kHalfSteps = kWidth / 2 / M::kDepth, kBlockSteps = kBlock / M::kDepth;
  static constexpr bool kHoldsQueries = kHalfSteps * kLines * sizeof(typename M::Run) <= 72 * 4;

  struct Memory {
    Quad keys[kKeys][kWidth / 8 + 2];  // so that neighbouring rows start 32 bytes apart in the banks
    alignas(16) float scores[2][kTeamHeads][kKeys + 4];
    alignas(16) float bias[kKeys], scales[kRank / kBlock][kKeys];
  };

  // The lanes that share a head take a step's keys in turn. Scores, bias and scales are kept in the order of the lanes.
  static FERRY_INLINE unsigned place_of(unsigned key) {
    return key / M::kDepth * M::kDepth + key % kParts * kRun + key % M::kDepth / kParts;
  }
  // Of a column of scores. Neighbouring ones are two rows apart, which is half of the banks.
  static FERRY_INLINE unsigned key_of(unsigned column) {
    return (column & ~3U) | (column & 1) << 1 | (column >> 1 & 1);
  }

  // An eighth of a key on its way. A missing key becomes zeros.
  class Courier {
   public:
    FERRY_INLINE void fetch(const Arguments& a, std::int32_t slot, unsigned thread) {
      const std::byte* row = team::advance(a.cache, greater(slot, 0), kPacked ? packed::kLatentBytes : 2 * kWidth);
      present_ = slot >= 0;
      FERRY_UNROLL for (int i = 0; i < kQuads; ++i) {
        held_[i] = load_quad(row + (kPacked && i == kQuads - 1 ? packed::kRotary : 128 * i) + thread % 8 * 16);
      }
      if constexpr (kPacked) scale_ = reinterpret_cast<const float*>(row + packed::kScales)[thread % 4];
    }

    FERRY_INLINE void deliver(Memory& memory, unsigned thread) const {
      Quad* row = memory.keys[thread / 8];
      const unsigned own = thread % 8, place = place_of(thread / 8);
      FERRY_UNROLL for (int i = 0; i < kQuads; ++i) {
        const Quad quad = held_[i] & (present_ ? ~0U : 0);
        if (kPacked && i < kQuads - 1) {
          FERRY_UNROLL for (int half = 0; half < 2; ++half) {
            store(reinterpret_cast<bf16*>(row + 16 * i + 2 * own + half),
                  widen_e4m3(quad[2 * half], quad[2 * half + 1]));
          }
        } else {
          row[(kPacked ? kRank / 8 : 8 * i) + own] = quad;
        }
      }
      if (own == 0) memory.bias[place] = present_ ? 0 : -kInfinity;
      if (kPacked && own < 4) memory.scales[own][place] = present_ ? scale_ : 0;
    }

   private:
    static constexpr int kQuads = kPacked ? 5 : 9;
    Quad held_[kQuads];
    float scale_ = 0;
    bool present_;
  };

  // A wave's band of heads.
  class Band {
   public:
    FERRY_INLINE Band(const Arguments& a, Index token, int head, unsigned thread)
        : lane_(thread % wave::kWidth),
          quarter_(thread / wave::kWidth % 4),
          top_(thread / wave::kWidth / 4 * kWaveRows) {
      FERRY_UNROLL for (int i = 0; i < kLines; ++i) {
        largest_[i] = -kInfinity;
        rows_[i] = a.q + (token * a.heads + lesser<int>(head + row(i), a.heads - 1)) * kWidth;
        if constexpr (kHoldsQueries) {
          FERRY_UNROLL for (int step = 0; step < kHalfSteps; ++step) queries_[step][i] = load_query(i, step);
        }
      }
    }
    FERRY_INLINE int top() const { return int(top_); }

    FERRY_INLINE void score(Memory& memory) const {
      const unsigned half = quarter_ % 2, left = quarter_ / 2 * (kKeys / 2);
      team::Sums<M, kWaveRows, kKeys / 2> total;
      FERRY_UNROLL for (int first = 0; first < kHalfSteps; first += kBlockSteps) {
        if constexpr (M::kSums == 1) team::in_order();
        team::Sums<M, kWaveRows, kKeys / 2> part;
        const auto add = [&](int step) FERRY_INLINED {
          typename M::Run queries[kDown][M::kRuns];
          FERRY_UNROLL for (int i = 0; i < kLines; ++i) {
            queries[i / M::kRuns][i % M::kRuns] =
                kHoldsQueries ? queries_[kHoldsQueries ? step : 0][i] : load_query(i, step);
          }
          FERRY_UNROLL for (int j = 0; j < part.kAcross; ++j) {
            const auto* key =
                reinterpret_cast<const bf16*>(memory.keys[left + j * M::kColumns + key_of(M::b_row(lane_))]);
            const auto run = mma::load_run<M>(key + column(step), lane_);
            FERRY_UNROLL for (int i = 0; i < kDown; ++i) M::multiply_add(part.parts[i][j], queries[i], run);
          }
        };
        const int end = lesser(first + kBlockSteps, kHalfSteps);
        if constexpr (kHoldsQueries) {
          FERRY_UNROLL for (int step = first; step < end; ++step) add(step);
        } else {
#pragma GCC unroll 1
          for (int step = first; step < end; ++step) add(step);
        }
        FERRY_UNROLL_ALL for (int n = 0; n < kDown * part.kAcross * M::kSums; ++n) {
          const int i = n / M::kSums / part.kAcross, j = n / M::kSums % part.kAcross, s = n % M::kSums;
          const unsigned place = place_of(left + j * M::kColumns + key_of(M::sum_column(lane_, s)));
          const float scale =
              kPacked && first < 2 * kBlockSteps ? memory.scales[2 * half + first / kBlockSteps][place] : 1;
          total.parts[i][j].value[s] += part.parts[i][j].value[s] * scale;
        }
      }
      total.each(lane_, [&](float score, int row, int key, int)
                            FERRY_INLINED { memory.scores[half][top_ + row][place_of(left + key_of(key))] = score; });
    }

    FERRY_INLINE void add(const Memory& memory, float scale) {
      typename M::Run weights[kKeys / M::kDepth][kDown][M::kRuns];
      weigh(memory, scale, weights);
      // A lane reads four columns of each of its keys, and turns them over into four runs.
      using Four [[gnu::vector_size(8), gnu::may_alias]] = std::uint32_t;
      FERRY_UNROLL for (int step = 0; step < kKeys / M::kDepth; ++step) {
        const Four* first = reinterpret_cast<const Four*>(memory.keys[step * M::kDepth + M::run_start(lane_) / kRun]) +
                            quarter_ * (kBlock / 4) + M::b_row(lane_);
        FERRY_UNROLL for (int j = 0; j < Totals::kAcross; j += 4) {
          if constexpr (M::kSums == 1) team::in_order();
          Four raw[kRun];
          FERRY_UNROLL for (int e = 0; e < kRun; ++e) raw[e] =
              first[e * kParts * (sizeof memory.keys[0] / 8) + j / 4 * M::kColumns];
          FERRY_UNROLL for (int c = 0; c < 4; ++c) {
            typename M::Run run;
            FERRY_UNROLL for (int w = 0; w < kRun / 2; ++w) run.value[w] =
                join_halves(raw[2 * w][c / 2], raw[2 * w + 1][c / 2], c % 2);
            FERRY_UNROLL for (int i = 0; i < kDown; ++i) M::multiply_add(sums_.parts[i][j + c], weights[step][i], run);
          }
        }
      }
    }

    // `first` numbers the team's first head among all results.
    FERRY_INLINE void write(const Arguments& a, Index first, int heads) const {
      FERRY_UNROLL for (int i = 0; i < kLines; ++i) {
        const float mass = across_parts(mass_[i], [](float x, float y) FERRY_INLINED { return x + y; });
        const float inverse = mass == 0 ? 0 : 1 / mass;
        if (row(i) >= heads) continue;
        if (a.lse && quarter_ == 0 && M::sum_column(lane_, 0) == 0)
          a.lse[first + row(i)] = mass == 0 ? -kInfinity : largest_[i] / kLog2E + std::log(mass);
        constexpr int kOwn = M::kSums / M::kRuns;
        FERRY_UNROLL_ALL for (int n = 0; n < Totals::kAcross / 4 * kOwn; ++n) {
          const int j = n / kOwn * 4, s = i % M::kRuns * kOwn + n % kOwn;
          const auto value = [&](int c) FERRY_INLINED { return sums_.parts[i / M::kRuns][j + c].value[s] * inverse; };
          const Index at = (first + row(i)) * kRank + quarter_ * kBlock + j * M::kColumns + 4 * M::sum_column(lane_, s);
          if (a.out_type == Type::f32) {
            *reinterpret_cast<Quad*>(static_cast<float*>(a.out) + at) =
                Quad{bits_of(value(0)), bits_of(value(1)), bits_of(value(2)), bits_of(value(3))};
          } else {
            *reinterpret_cast<std::uint64_t*>(static_cast<bf16*>(a.out) + at) =
                narrow_bf16(value(0), value(1)) | std::uint64_t{narrow_bf16(value(2), value(3))} << 32;
          }
        }
      }
    }

   private:
    using Totals = team::Sums<M, kWaveRows, kBlock>;
    static constexpr float kLog2E = 1.44269504f;

    FERRY_INLINE int row(int line) const {
      return int(top_) + line / M::kRuns * M::kRows + M::a_row(lane_, line % M::kRuns);
    }
    // Of a step through this wave's half: two blocks, and half of the rotary entries.
    FERRY_INLINE unsigned column(int step) const {
      const int own = step * M::kDepth;
      return own < kRank / 2 ? own + quarter_ % 2 * (kRank / 2)
                             : own + kRank / 2 + quarter_ % 2 * ((kWidth - kRank) / 2);
    }
    FERRY_INLINE typename M::Run load_query(int line, int step) const {
      return mma::load_run<M>(rows_[line] + column(step), lane_);
    }
    template <class Join>
    FERRY_INLINE float across_parts(float value, Join join) const {
      if constexpr (kParts == 1) return value;
      return mma::reduce_row<M>(value, join,
                                [&](float v, int mask) FERRY_INLINED { return wave::shuffle(v, int(lane_) ^ mask); });
    }

    FERRY_INLINE void weigh(const Memory& memory, float scale,
                            typename M::Run (&weights)[kKeys / M::kDepth][kDown][M::kRuns]) {
      constexpr int kEights = kKeys / kParts / 8;
      const auto own = [&](const float* keys, int eight) FERRY_INLINED {
        return load(Wide{}, keys + 8 * eight / kRun * M::kDepth + 8 * eight % kRun + M::run_start(lane_));
      };
      float shrink[kLines];
      bool grew = false;
      FERRY_UNROLL for (int i = 0; i < kLines; ++i) {
        if constexpr (M::kSums == 1) team::in_order();
        Floats scores[kEights];
        float peak = largest_[i];
        FERRY_UNROLL for (int n = 0; n < kEights; ++n) {
          scores[n] = (own(memory.scores[0][row(i)], n) + own(memory.scores[1][row(i)], n)) * (scale * kLog2E) +
                      own(memory.bias, n);
          FERRY_UNROLL for (int e = 0; e < 8; ++e) peak = __builtin_fmaxf(peak, scores[n][e]);
        }
        peak = across_parts(peak, [](float x, float y) FERRY_INLINED { return __builtin_fmaxf(x, y); });
        const float base = peak == -kInfinity ? 0 : peak;
        grew |= peak > largest_[i];
        shrink[i] = quick_exp2(largest_[i] - base), mass_[i] *= shrink[i], largest_[i] = peak;
        FERRY_UNROLL for (int n = 0; n < kEights; ++n) {
          Floats terms = each(scores[n] - base, [](float x) FERRY_INLINED { return quick_exp2(x); });
          mass_[i] += total(terms);
          if constexpr (kPacked) terms *= own(memory.scales[quarter_], n);
          FERRY_UNROLL for (int w = 0; w < 4; ++w) {
            weights[8 * n / kRun][i / M::kRuns][i % M::kRuns].value[8 * n % kRun / 2 + w] =
                narrow_bf16(terms[2 * w], terms[2 * w + 1]);
          }
        }
      }
      if (wave::ballot(grew)) sums_.each(lane_, [&](float& sum, int, int, int i) FERRY_INLINED { sum *= shrink[i]; });
    }

    unsigned lane_, quarter_, top_;
    const bf16* rows_[kLines];
    typename M::Run queries_[kHoldsQueries ? kHalfSteps : 1][kLines];
    Totals sums_;
    float largest_[kLines], mass_[kLines] = {};  // the first in units of ln 2; the second this lane's part
  };

  static FERRY_INLINE void run(const Arguments& a, Memory& memory, Index item, unsigned thread) {
    // Neighbouring teams take the same keys, and the last tokens, which see the most, go first.
    const unsigned bands = (a.heads + kTeamHeads - 1) / kTeamHeads, rest = unsigned(item) / bands;
    const int head = int(unsigned(item) % bands * kTeamHeads), split = int(rest % unsigned(a.splits));
    const Index token = a.tokens - 1 - rest / unsigned(a.splits);
    const Keys keys = a.paging.keys(token);
    const unsigned tiles = (unsigned(keys.count) + kKeys - 1) / kKeys,
                   share = (tiles + a.splits - 1) / unsigned(a.splits);
    const unsigned begin = split * share * kKeys, end = lesser(begin + share * kKeys, unsigned(keys.count));
    Band band{a, token, head, thread};
    if (begin < end) {
      const auto entry = [&](unsigned first) FERRY_INLINED { return keys.entry(lesser(first + thread / 8, end - 1)); };
      const auto slot = [&](unsigned first, std::int32_t its_entry) FERRY_INLINED {
        return first + thread / 8 < end ? keys.slot(first + thread / 8, its_entry) : -1;
      };
      Courier courier;
      std::int32_t next = entry(begin + kKeys);
      courier.fetch(a, slot(begin, entry(begin)), thread);
#pragma GCC unroll 1
      for (unsigned first = begin; first < end; first += kKeys) {
        if constexpr (M::kSums == 1) thread = team::fresh(thread) % kThreads;
        courier.deliver(memory, thread);
        const auto fetch = [&]() FERRY_INLINED {
          courier.fetch(a, slot(first + kKeys, next), thread);
          next = entry(first + 2 * kKeys);
        };
        if constexpr (!team::kFewRegisters) fetch();
        team::barrier();
        if (head + band.top() < a.heads) band.score(memory);
        team::barrier();
        if (head + band.top() < a.heads) band.add(memory, a.scale);
        if constexpr (M::kSums == 1) thread = team::fresh(thread) % kThreads;
        if constexpr (team::kFewRegisters) fetch();
        team::barrier();
      }
    }
    band.write(a, (Index{split} * a.tokens + token) * a.heads + head, a.heads - head);
  }
};

}  // namespace

Index splits_for(const Launch& launch, const MlaCall& call) {
  constexpr Index kMostTeams = 480, kIdleKeys = 3 * kKeys;  // the first for the workspace
  const Index teams = call.q.extent(0) * ceil_div(call.q.extent(1), kTeamHeads), keys = call.paging.most_keys();
  if (!launch.has_teams() || call.q.type() != Type::bf16 || call.q.extent(2) != kWidth || call.out.extent(2) != kRank ||
      !rows_aligned(call.q, call.cache, call.out) || call.cache.size() == 0 || teams == 0 || teams >= 1 << 30 ||
      keys >= 1 << 30)
    return 0;
  const auto time = [&](Index splits) {
    return ceil_div(teams * splits, launch.compute_units) * (round_up(ceil_div(keys, splits), kKeys) + kIdleKeys) +
           (splits > 1 ? kIdleKeys : 0);
  };
  Index best = 1;
  for (Index splits = 2; splits <= lesser<Index>(kMostTeams / teams, 64); ++splits)
    if (time(splits) < time(best)) best = splits;
  return best;
}

void attend(const Launch& launch, const MlaCall& call, Index splits, const View& out, const View& lse) {
  const Index tokens = call.q.extent(0), heads = call.q.extent(1);
  (kind_of(call.cache) == CacheKind::wide
       ? team::launch<LatentKernel<false>>
       : team::launch<LatentKernel<true>>)(launch, tokens * splits * ceil_div(heads, kTeamHeads),
                                           {static_cast<const bf16*>(call.q.data()),
                                            static_cast<const std::byte*>(call.cache.data()), call.paging, out.data(),
                                            static_cast<float*>(lse.data()), int(tokens), int(heads), int(splits),
                                            call.scale, out.type()});
}

}  // namespace ferry::latent
