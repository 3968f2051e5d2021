// Flash attention on the matrix units. A team takes a tile of the queries and heads that share one head of keys, and
// one split of those keys. Each wave keeps the running softmax of its own rows.
#include <span>

#include "ops/attention/head_rows.hpp"
#include "ops/attention/weights_operand.hpp"

namespace ferry::heads {
namespace {

struct Tile {
  int width, rows, keys, threads;
  bool widened = false;  // whether it needs `Launch::fast_f64`
};

// For heads up to each width; the first that serves is taken. Queries, keys and values fill the team's memory.
constexpr Tile kTilesOfBf16[] = {{64, 128, 64, 128}, {128, 64, 64, 128}, {256, 32, 32, 64}};
constexpr Tile kTilesOfF32[] = {
    {64, 64, 32, 128, true}, {64, 64, 64, 128}, {128, 64, 16, 128, true}, {128, 64, 16, 128}};

constexpr std::span<const Tile> tiles_of(Type type) {
  if (type == Type::bf16) return kTilesOfBf16;
  if (type == Type::f32) return kTilesOfF32;
  return {};
}

// A tile's rows are `tokens` times `heads` of a group, which has `parts` such runs of heads. A team takes the sequences
// among its tokens in turn, so it has no more tokens than a mean sequence.
struct Cover {
  Cover(const MultiHeadCall& call, const Tile& tile) {
    const Index group = call.q.extent(2) / call.k.extent(2), queries = call.q.extent(1);
    heads = unsigned(lesser<Index>(group, tile.rows)), parts = unsigned(ceil_div(group, heads));
    tokens = unsigned(clamp_index(queries / greater(call.paging.sequences, 1), 1, tile.rows / heads));
    bands = unsigned(ceil_div(queries, tokens)), key_heads = unsigned(call.k.extent(2));
    teams = call.q.extent(0) * bands * key_heads * parts * ceil_div(call.v.extent(3), kValueColumns);
  }

  unsigned heads, tokens, parts, bands, key_heads;
  Index teams;  // for each split
};

template <class T, int kNumber>
struct FlashKernel {
  struct Arguments : heads::Arguments<T> {
    Cover cover;
  };
  static constexpr Tile kTile = tiles_of(type_of<T>())[kNumber];
  static constexpr int kThreads = kTile.threads, kRegisters = 255;
  static constexpr int kKeys = team::kFewRegisters ? lesser(kTile.keys, 32) : kTile.keys;
  static constexpr int kWaveRows = kTile.rows * wave::kWidth / kThreads, kValues = lesser(kTile.width, kValueColumns);
  static constexpr int kQuads = kTile.width * sizeof(T) / 16;
  static constexpr team::Walk kAlong = team::usual_along(sizeof(T)), kAcross = team::usual_across(sizeof(T));
  using QueryCourier = team::Courier<T, kTile.rows, kQuads, kThreads>;
  using KeyCourier = team::Courier<T, kKeys, kQuads, kThreads>;
  using ValueCourier = team::Courier<T, kValues, kKeys * sizeof(T) / 16, kThreads>;

  struct Memory {
    typename QueryCourier::Target q;
    typename KeyCourier::Target k;
    typename ValueCourier::Target v;  // transposed
  };

  // Where a tile's keys lie, spread over the lanes of each wave. One that is missing or past the end has a stand-in.
  struct Slots {
    static constexpr int kEach = (kKeys + wave::kWidth - 1) / wave::kWidth;

    FERRY_INLINE Slots(const Arguments& a, const Keys& paged, int first, int end, unsigned lane) {
      FERRY_UNROLL for (int i = 0; i < kEach; ++i) {
        const int key = lesser(first + int(lane) + i * wave::kWidth, end - 1);
        own[i] = a.paging.table ? paged.slot(key) : key;
      }
    }
    FERRY_INLINE std::uint64_t missing() const {
      std::uint64_t keys = 0;
      FERRY_UNROLL for (int i = 0; i < kEach; ++i) keys |= wave::ballot(own[i] < 0) << i * wave::kWidth;
      return keys;
    }
    FERRY_INLINE unsigned of(unsigned key) const {
      return wave::shuffle(greater(key < wave::kWidth ? own[0] : own[kEach - 1], 0), int(key % wave::kWidth));
    }

    int own[kEach];
  };

  static FERRY_INLINE void run(const Arguments& a, Memory& memory, Index item, unsigned thread) {
    const Cover& cover = a.cover;
    auto rest = unsigned(item);
    const auto digit = [&](Index base) FERRY_INLINED {
      const unsigned value = rest % unsigned(base);
      return rest /= unsigned(base), value;
    };
    const unsigned run = digit(a.runs), part = digit(cover.parts), key_head = digit(cover.key_heads),
                   split = digit(a.splits);
    // The last queries see the most keys, and go first.
    int query = int((cover.bands - 1 - digit(cover.bands)) * cover.tokens);
    const int end = lesser(query + int(cover.tokens), int(a.queries));
    const int heads = int(lesser<Index>(cover.heads, a.group - part * cover.heads));
#pragma GCC unroll 1
    while (query < end) {
      const Span span = a.paging.table ? a.paging.span(query) : Span{0, 0, end};
      const int tokens = int(clamp_index(span.end - query, 1, end - query));
      if constexpr (!kTile.widened || team::kCanWiden)
        attend(a, memory, {rest, query, key_head * a.group + part * cover.heads, run, split}, key_head, tokens, heads,
               span, team::fresh(thread) % kThreads);
      query += tokens;
      team::barrier();
    }
  }

  // Multiply-adds hold their operands widened, so they take one band of rows at a time. Loops this large would be
  // unrolled too late for the scores to stay in registers.
  template <class M, int kStep = 0, int kBand = 0>
  static FERRY_INLINE void add_values(team::Sums<M, kWaveRows, kValues>& sums,
                                      const team::Sums<M, kWaveRows, kKeys>& scores, Memory& memory, unsigned lane) {
    using Weights = WeightsOperand<M>;
    constexpr int kDown = kWaveRows / M::kRows, kBands = M::kSums == 1 && sizeof(T) == 2 ? 1 : kDown;
    const unsigned own = kBands < kDown ? team::fresh(lane) % wave::kWidth : lane;
    Weights weights[kBands];
    FERRY_UNROLL for (int i = 0; i < kBands; ++i) weights[i] = {scores.parts[kBand + i], kStep, lane};
    FERRY_UNROLL_ALL for (int j = 0; j < sums.kAcross; ++j) {
      const auto column = memory.v.template right<M>(j * M::kColumns, kStep, own);
      FERRY_UNROLL for (int i = 0; i < kBands * Weights::kTerms; ++i)
          M::multiply_add(sums.parts[kBand + i % kBands][j], weights[i % kBands].terms[i / kBands], column);
    }
    constexpr int kNextBand = (kBand + kBands) % kDown, kNextStep = kStep + (kNextBand == 0);
    if constexpr (kNextStep < kKeys / M::kDepth) add_values<M, kNextStep, kNextBand>(sums, scores, memory, lane);
  }

  // For tokens of one sequence.
  static FERRY_INLINE void attend(const Arguments& a, Memory& memory, const Row& corner, unsigned key_head, int tokens,
                                  int heads, const Span& span, unsigned thread) {
    using M = team::MmaFor<T, kTile.widened>;
    using Weights = WeightsOperand<M>;
    constexpr int kDown = kWaveRows / M::kRows, kLines = kDown * M::kRuns;
    constexpr float kLog2E = 1.44269504f;
    const Index batch = corner.batch, query = corner.query, run = corner.run, split = corner.split;
    const int rows = tokens * heads;
    const auto row_at = [&](unsigned row) FERRY_INLINED {
      const unsigned inside = lesser<unsigned>(row, rows - 1), token = inside / unsigned(heads);
      return Row{batch, query + token, corner.head + (inside - token * heads), run, split};
    };
    const auto keys_of = [&](Index token)
                             FERRY_INLINED { return a.paging.table ? a.paging.keys(token, span) : Keys{}; };
    const Keys paged = keys_of(query);
    const Range earliest = a.seen(query, paged), latest = a.seen(query + tokens - 1, keys_of(query + tokens - 1));
    const Range range = a.share({earliest.begin, latest.end}, split, kKeys);
    const int end = int(range.end);

    const unsigned lane = thread % wave::kWidth, top = thread / wave::kWidth * kWaveRows;
    const unsigned width = unsigned(a.width), values = unsigned(lesser<Index>(a.values - run * kValueColumns, kValues));
    const auto bytes = [](const T* address) FERRY_INLINED { return reinterpret_cast<const std::byte*>(address); };
    const auto up_to = [](unsigned count) FERRY_INLINED {
      return [count](const std::byte* base, unsigned i)
                 FERRY_INLINED { return base + lesser(i, count - 1) * unsigned(sizeof(T)); };
    };
    const auto fetch_keys = [&](KeyCourier& courier, const Slots& slots) FERRY_INLINED {
      courier.fetch(
          kAlong, bytes(a.k.at(batch, 0, key_head)), kKeys, width, thread,
          [&](const std::byte* base, unsigned row)
              FERRY_INLINED { return team::advance(base, slots.of(Weights::key_of(row)), a.k.token * sizeof(T)); },
          up_to(width));
    };
    const auto fetch_values = [&](ValueCourier& courier, const Slots& slots) FERRY_INLINED {
      courier.fetch(kAcross, bytes(a.v.at(batch, 0, key_head) + run * kValueColumns), values, kKeys, thread,
                    up_to(values), [&](const std::byte* base, unsigned key) FERRY_INLINED {
                      return team::advance(base, slots.of(key), a.v.token * sizeof(T));
                    });
    };

    team::Sums<M, kWaveRows, kValues> sums;
    float largest[kLines], mass[kLines];  // the first in units of ln 2; the second this lane's part
    int from[kLines], to[kLines];
    const auto line_row = [&](int line, unsigned of_lane) FERRY_INLINED {
      return top + line / M::kRuns * M::kRows + M::sum_row(of_lane, line % M::kRuns * Weights::kOwn);
    };
    const bool leads = (lane & (M::kRowLanes - 1) * M::kRowStep) == 0;
    FERRY_UNROLL for (int i = 0; i < kLines; ++i) {
      const Row row = row_at(line_row(i, lane));
      const Range seen = a.seen(row.query, keys_of(row.query));
      const bool sinks = a.sinks && split == 0;
      from[i] = int(seen.begin), to[i] = lesser(int(seen.end), end);
      largest[i] = sinks ? a.sinks[row.head] * kLog2E : -kInfinity, mass[i] = sinks && leads;
    }
    const auto join = [&](float value, auto both) FERRY_INLINED {
      return mma::reduce_row<M>(value, both,
                                [&](float v, int mask) FERRY_INLINED { return wave::shuffle(v, int(lane) ^ mask); });
    };

    if (range.begin < end) {
      Slots slots{a, paged, int(range.begin), end, lane};
      QueryCourier queries;
      queries.fetch(
          kAlong, bytes(a.q.data), rows, width, thread,
          [&](const std::byte* base, unsigned number) FERRY_INLINED {
            const Row row = row_at(number);
            return base + (bytes(a.q.at(batch, row.query, row.head)) - bytes(a.q.data));
          },
          up_to(width));
      KeyCourier first_keys;
      fetch_keys(first_keys, slots);
      queries.deliver(kAlong, memory.q, thread), first_keys.deliver(kAlong, memory.k, thread);
      team::barrier();
      if (width < kTile.width) memory.q.clear_from(int(width), thread, kThreads), team::barrier();

      const float scale = a.scale * kLog2E;
      const int steps = int(width + M::kDepth - 1) / M::kDepth;
#pragma GCC unroll 1
      for (int first = int(range.begin); first < end; first += kKeys) {
        ValueCourier new_values;
        fetch_values(new_values, slots);
        if constexpr (team::kFewRegisters) new_values.deliver(kAcross, memory.v, thread);
        const std::uint64_t missing = slots.missing();
        slots = Slots{a, paged, first + kKeys, end, lane};

        team::Sums<M, kWaveRows, kKeys> scores;
        if (int(top) < rows) {
          if constexpr (M::kSums > 1 && !team::kFewRegisters) {
            FERRY_UNROLL for (int step = 0; step < kTile.width / M::kDepth; ++step)
                scores.add(memory.q, top, memory.k, 0, step, lane);
          } else {
#pragma GCC unroll 2
            for (int step = 0; step < steps; ++step) scores.add(memory.q, top, memory.k, 0, step, lane);
          }
          scores.each(lane, [&](auto& score, int, int, int) FERRY_INLINED { score = float(score) * scale; });
          if (missing || first < latest.begin || first + kKeys > lesser(int(earliest.end), end)) {
            scores.each(lane, [&](auto& score, int, int column, int i) FERRY_INLINED {
              const int key = int(Weights::key_of(column));
              if (first + key < from[i] || first + key >= to[i] || (missing >> key & 1)) score = -kInfinity;
            });
          }
          float peak[kLines], shrink[kLines];
          FERRY_UNROLL for (int i = 0; i < kLines; ++i) peak[i] = largest[i];
          scores.each(lane, [&](auto score, int, int, int i)
                                FERRY_INLINED { peak[i] = __builtin_fmaxf(peak[i], float(score)); });
          bool grew = false;
          FERRY_UNROLL for (int i = 0; i < kLines; ++i) {
            const float most = join(peak[i], [](float x, float y) FERRY_INLINED { return __builtin_fmaxf(x, y); });
            peak[i] = most == -kInfinity ? 0 : most;
            grew |= most > largest[i];
            shrink[i] = quick_exp2(largest[i] - peak[i]), mass[i] *= shrink[i], largest[i] = most;
          }
          if (wave::ballot(grew)) sums.each(lane, [&](auto& sum, int, int, int i) FERRY_INLINED { sum *= shrink[i]; });
          scores.each(lane, [&](auto& score, int, int, int i) FERRY_INLINED {
            const float weight = quick_exp2(float(score) - peak[i]);
            score = weight, mass[i] += weight;
          });
        }
        if constexpr (!team::kFewRegisters) new_values.deliver(kAcross, memory.v, thread);
        team::barrier();

        KeyCourier new_keys;
        fetch_keys(new_keys, slots);
        if constexpr (team::kFewRegisters) new_keys.deliver(kAlong, memory.k, thread);
        if (int(top) < rows) add_values<M>(sums, scores, memory, lane);
        if constexpr (!team::kFewRegisters) new_keys.deliver(kAlong, memory.k, thread);
        team::barrier();
      }
    }

    // A hidden key has the weight 0, which does not keep its NaN or infinity out of a product. So a row with a NaN is
    // done again, by the loop that reads only what it sees.
    float spoilt[kLines] = {}, factor[kLines];
    sums.each(lane, [&](auto sum, int, int, int i) FERRY_INLINED { spoilt[i] = sum != sum ? 1 : spoilt[i]; });
    std::uint64_t again = 0;
    void* targets[kLines];
    FERRY_UNROLL for (int i = 0; i < kLines; ++i) {
      const auto plus = [](float x, float y) FERRY_INLINED { return x + y; };
      const float whole = join(mass[i], plus);
      const bool inside = int(line_row(i, lane)) < rows, good = join(spoilt[i], plus) == 0;
      const Row row = row_at(line_row(i, lane));
      factor[i] = a.splits > 1 ? a.out_scale : whole == 0 ? 0 : a.out_scale / whole;
      targets[i] = !inside || !good ? nullptr : a.splits > 1 ? static_cast<void*>(a.record(row)) : a.result(row);
      if (targets[i] && a.splits > 1 && leads)
        a.record(row)[kValueColumns] = largest[i] / kLog2E, a.record(row)[kValueColumns + 1] = whole;
      for (std::uint64_t lanes = wave::ballot(inside && !good); lanes != 0; lanes &= lanes - 1)
        again |= std::uint64_t{1} << (line_row(i, __builtin_ctzll(lanes)) - top);
    }
    const auto write = [&]<class Stored>(Stored) FERRY_INLINED {
      sums.each(lane, [&](auto sum, int, unsigned column, int i) FERRY_INLINED {
        if (targets[i] && column < values) store(static_cast<Stored*>(targets[i]) + column, float(sum) * factor[i]);
      });
    };
    sizeof(T) == 4 || a.splits > 1 ? write(float{}) : write(T{});
    for (; again != 0; again &= again - 1) {
      const Row row = row_at(top + __builtin_ctzll(again));
      const Range seen = a.seen(row.query, keys_of(row.query));
      attend_row(a, row, paged, {greater(seen.begin, range.begin), lesser(seen.end, range.end)}, int(lane));
    }
  }
};

int tile_number(const Launch& launch, const MultiHeadCall& call) {
  const std::span tiles = tiles_of(call.q.type());
  const Index wider = greater(call.q.extent(3), lesser<Index>(call.v.extent(3), kValueColumns));
  for (const Tile& tile : tiles)
    if (wider <= tile.width && (!tile.widened || launch.fast_f64)) return int(&tile - tiles.data());
  return -1;
}

template <class T, int kNumber = 0>
void launch_flash(const Launch& launch, const MultiHeadCall& call, Index splits, float* records) {
  if constexpr (kNumber < std::ssize(tiles_of(type_of<T>()))) {
    if (tile_number(launch, call) != kNumber) return launch_flash<T, kNumber + 1>(launch, call, splits, records);
    const Cover cover{call, FlashKernel<T, kNumber>::kTile};
    team::launch<FlashKernel<T, kNumber>>(launch, cover.teams * splits,
                                          {Arguments<T>::of(call, splits, records), cover});
  }
}

}  // namespace

Index flash_teams(const Launch& launch, const MultiHeadCall& call) {
  const int number = tile_number(launch, call);
  if (!launch.has_teams() || number < 0 || call.q.size() == 0 || call.k.size() == 0) return 0;
  const bool whole_runs =
      call.q.extent(3) % 8 == 0 && call.v.extent(3) % 2 == 0 && rows_aligned(call.q, call.k, call.v);
  // It counts in 32 bits.
  const Index longest =
      greater(greater(call.k.extent(1), call.paging.most_keys()), greater(call.k.stride(1), call.v.stride(1)));
  if ((call.q.type() == Type::bf16 && !whole_runs) || longest >= 1 << 30 ||
      call.out.size() / call.v.extent(3) >= 1 << 24)
    return 0;
  return Cover{call, tiles_of(call.q.type())[number]}.teams;
}

void flash(const Launch& launch, const MultiHeadCall& call, Index splits, void* records) {
  with_activation_type(call.q.type(),
                       [&]<class T>(T) { launch_flash<T>(launch, call, splits, static_cast<float*>(records)); });
}

}  // namespace ferry::heads
