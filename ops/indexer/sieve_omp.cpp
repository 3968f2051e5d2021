// Portable top-k for a few long rows, in two launches. A sample of each row gives a score that a little over k are
// likely to reach. Many waves mark those candidates, and a team lists them and selects among them.
//
// The list is only a cache: where it would be too short or too long, the team searches the row itself.
#include "offload/omp/team.hpp"
#include "ops/common/select.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry {
namespace {

constexpr int kSamples = 1024, kInFlight = 4;
constexpr int kSweep = 32 * wave::kWidth;  // the list is padded to what `sweep_ahead` takes at a time

struct Threshold {
  std::uint32_t key;
  int ties;  // how many of the scores that equal it are needed; or more, for all of them
};

// Of the k largest scores, or up to `slack` more, whose keys lie from `low` to `high`. `reaching(score)` counts those
// that do so. The first guess is one `part` of the way up.
template <class Count>
FERRY_INLINE Threshold bisect(std::uint32_t low, std::uint32_t high, int k, int slack, std::uint32_t part,
                              Count reaching) {
  int above = 0;
#pragma GCC unroll 1
  for (; low < high; part = 2) {
    const std::uint32_t middle = low + (high - low) / part + 1;
    const int found = reaching(score_of(middle));
    if (found >= k && found <= k + slack) return {middle, found};
    if (found > k) {
      low = middle;
    } else {
      high = middle - 1, above = found;
    }
  }
  return {low, k - above};
}

// The worst `candidate` that is listed: that of a sample four deviations below the rank that the cut should have.
FERRY_INLINE std::uint64_t least_candidate(Type type, const void* scores, Index first, Index length, Index k,
                                           int lane) {
  constexpr int kEach = kSamples / wave::kWidth;
  // One from each stretch of the row, at an offset that has no period.
  const auto position = [&](int i) {
    const auto sample = std::uint32_t(i * wave::kWidth + lane);
    return ((Index{sample} << 16) + (sample * 0x9E3779B9U >> 16)) * length / (Index{kSamples} << 16);
  };
  float samples[kEach];
  const auto fetch = [&](const auto* row) {
    _Pragma("GCC unroll 32") for (int i = 0; i < kEach; ++i) samples[i] = load(Single{}, row + first + position(i));
  };
  type == Type::f32 ? fetch(static_cast<const float*>(scores)) : fetch(static_cast<const bf16*>(scores));
  const float expected = float(k) * kSamples / float(length);
  const int rank = lesser(int(expected + 4 * std::sqrt(expected)) + 3, kSamples);
  std::uint32_t best = 0, worst = 0;  // the latter inverted
  _Pragma("GCC unroll 32") for (const float sample : samples) best = greater(best, order_key(sample)),
                                                              worst = greater(worst, ~order_key(sample));
  const Threshold cut = bisect(~wave::max(worst, lane), wave::max(best, lane), rank - 1, 3, 2, [&](float score) {
    float counts[4] = {};
    _Pragma("GCC unroll 32") for (int i = 0; i < kEach; ++i) counts[i % 4] += samples[i] >= score ? 1.0f : 0.0f;
    return wave::sum(int(counts[0] + counts[1] + (counts[2] + counts[3])), lane);
  });

  // The samples that tie for the cut reach about as far into the row as the scores that do.
  int ties = 0, last = 0;
  _Pragma("GCC unroll 32") for (int i = 0; i < kEach; ++i) {
    last += ties < cut.ties;
    ties += wave::count(order_key(samples[i]) == cut.key, lane).total;
  }
  return std::uint64_t{cut.key} << 32 | ~std::uint32_t(ceil_div(last * length, kEach));
}

// A lane marks 8 neighbours at a time, in a byte.
void mark(const Launch& launch, const TopKCall& call, const Sieve& sieve) {
  const Index columns = call.scores.extent(1), stride = call.scores.stride(0), k = call.positions.extent(1);
  const Index segments = sieve.segments, words = sieve.words;
  const Type type = call.scores.type();
  const bool aligned = rows_aligned(call.scores);
  const void* scores = call.scores.data();
  const auto* lengths = static_cast<const std::int32_t*>(call.lengths.data());
  std::uint64_t *leasts = sieve.leasts, *marks = sieve.marks;
  const Grid grid = launch.grid(call.scores.extent(0) * segments);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(scores, lengths, leasts, marks)           \
    FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    const Index item = wave::item(id);
    const int lane = wave::lane(id);
    const Share share{item, segments, columns, lengths};
    if (share.length <= k || share.begin == share.end) continue;
    const Index first = share.row * stride;
    const std::uint64_t least = least_candidate(type, scores, first, share.length, k, lane);
    if (lane == 0 && share.begin == 0) leasts[share.row] = least;
    auto* bytes = reinterpret_cast<std::uint8_t*>(marks + share.row * words);
    const auto marks_of = [least](const Floats& values, Index j) {
      unsigned bits = 0;
      FERRY_UNROLL for (int i = 0; i < 8; ++i) bits |=
          unsigned((std::uint64_t{order_key(values[i])} << 32 | ~std::uint32_t(j + i)) >= least) << i;
      return bits;
    };
    const auto mark_all = [&](const auto* row) FERRY_INLINED {
      constexpr int kStep = 8 * wave::kWidth;
      const Index batched = aligned ? share.end - (share.end - share.begin) % (kInFlight * kStep) : share.begin;
      const Index padded = round_up(share.end, 64);
#pragma GCC unroll 1
      for (Index j = share.begin + 8 * lane; j < batched; j += kInFlight * kStep) {
        Floats values[kInFlight];
        FERRY_UNROLL for (int i = 0; i < kInFlight; ++i) values[i] = load(Wide{}, row + j + i * kStep);
        FERRY_UNROLL for (int i = 0; i < kInFlight; ++i) bytes[(j + i * kStep) / 8] =
            std::uint8_t(marks_of(values[i], j + i * kStep));
      }
#pragma GCC unroll 1
      for (Index j = batched + 8 * lane; j < padded; j += kStep) {
        Floats values;
        FERRY_UNROLL for (int i = 0; i < 8; ++i) values[i] = load(Single{}, row + lesser(j + i, share.end - 1));
        bytes[j / 8] = std::uint8_t(marks_of(values, j) & ((1U << clamp_index(share.end - j, 0, 8)) - 1));
      }
    };
    type == Type::f32 ? mark_all(static_cast<const float*>(scores) + first)
                      : mark_all(static_cast<const bf16*>(scores) + first);
  }
}

// A wave's part of a row's list, or else of the row.
struct Searched {
  // Takes each score into one of 8 results of its lane, so that a step need not wait for the one before.
  template <class T, class Take>
  FERRY_INLINE void fold(T (&results)[8], Take take) const {
    const auto use = [&]<class Width>(Width, Index, auto values) {
      if constexpr (Width::kCount == 1) {
        results[0] = take(results[0], values);
      } else {
        FERRY_UNROLL for (int i = 0; i < 8; ++i) results[i] = take(results[i], values[i]);
      }
    };
    if (list)
      return sweep_ahead(
          round_up(count, kSweep), true, lane, [&](auto width, Index j) { return load(width, list + j); }, use);
    sweep(0, count, aligned, lane, [&](auto width, Index j) { use(width, j, load(width, type, scores, first + j)); });
  }

  template <class Test>
  FERRY_INLINE int count_if(Test test) const {
    int counts[8] = {};
    fold(counts, [&](int so_far, float score) { return so_far + test(score); });
    return wave::sum(counts[0] + counts[1] + counts[2] + counts[3] + counts[4] + counts[5] + counts[6] + counts[7],
                     lane);
  }

  FERRY_INLINE std::uint32_t best_key() const {
    float bests[8] = {-kInfinity, -kInfinity, -kInfinity, -kInfinity, -kInfinity, -kInfinity, -kInfinity, -kInfinity};
    fold(bests, [](float best, float score) { return score > best ? score : best; });
    FERRY_UNROLL for (const float best : bests) bests[0] = greater(bests[0], best);
    return order_key(wave::max(bests[0], lane));
  }

  const float* list;
  Type type;
  const void* scores;
  Index first, count;
  bool aligned;
  int lane;
};

// Of `count`, with as many ties as the cut says. A lane takes 8 neighbours at a time, which it loads a step early.
FERRY_INLINE void write_listed(const float* list, const std::int32_t* places, int count, Threshold cut, int lane,
                               std::int32_t* out) {
  constexpr int kStep = 8 * wave::kWidth;
  const auto* place_bits = reinterpret_cast<const float*>(places);
  const float least = score_of(cut.key);
  Floats next = load(Wide{}, list + 8 * lane), next_places = load(Wide{}, place_bits + 8 * lane);
#pragma GCC unroll 1
  for (int first = 0; first < count; first += kStep) {
    const Floats scores = next;
    const auto positions = Words(next_places);
    const int following = (first + kStep < count ? first + kStep : first) + 8 * lane;
    next = load(Wide{}, list + following), next_places = load(Wide{}, place_bits + following);
    int own = 0;  // those above the cut in the upper half, and those on it in the lower
    FERRY_UNROLL for (int i = 0; i < 8; ++i) own += scores[i] > least ? 1 << 16 : scores[i] == least;
    const int through = wave::running_sum(own, lane), before = through - own,
              all = wave::shuffle(through, wave::kWidth - 1);
    int ties = cut.ties - lesser(before & 0xFFFF, cut.ties), at = (before >> 16) + cut.ties - ties;
    FERRY_UNROLL for (int i = 0; i < 8; ++i) {
      if (scores[i] > least || (scores[i] == least && ties-- > 0)) out[at++] = std::int32_t(positions[i]);
    }
    const int used = lesser(all & 0xFFFF, cut.ties);
    out += (all >> 16) + used, cut.ties -= used;
  }
}

// A team takes a row, and each of its waves a part.
struct Chooser {
  static constexpr int kThreads = 256, kRegisters = 128, kWaves = kThreads / wave::kWidth;
  struct Arguments {
    Sieve sieve;
    const void* scores;
    const std::int32_t* lengths;
    std::int32_t* positions;
    Index columns, stride, k;
    Type type;
    bool aligned;
  };
  struct Memory {
    std::uint32_t of_waves[kWaves];
  };

  // Gives how many scores are marked, and lists them if they would do. A thread has a run of the marks.
  static FERRY_INLINE int list(const Arguments& a, Memory& memory, Index row, Index length, unsigned thread) {
    const int words = int(ceil_div(length, 64)), each = (words + kThreads - 1) / kThreads;
    const int begin = lesser(int(thread) * each, words), end = lesser(begin + each, words);
    const std::uint64_t* marks = a.sieve.marks + row * a.sieve.words;
    int own = 0;
#pragma GCC unroll 8
    for (int w = begin; w < end; ++w) own += __builtin_popcountll(marks[w]);
    const int through = wave::running_sum(own, int(thread % wave::kWidth));
    const auto of_wave = std::uint32_t(wave::shuffle(through, wave::kWidth - 1));
    const int all = int(team::sum(of_wave, memory.of_waves, thread));
    if (all < a.k || all > a.sieve.room) return all;

    std::int32_t* places = a.sieve.places + row * a.sieve.room;
    std::int32_t* next = places + team::sum(of_wave, memory.of_waves, thread, thread / wave::kWidth) + (through - own);
#pragma GCC unroll 1
    for (int w = begin; w < end; ++w)
      for (std::uint64_t bits = marks[w]; bits != 0; bits &= bits - 1) *next++ = 64 * w + __builtin_ctzll(bits);
    team::barrier();
    constexpr int kEach = 16;
    const int padded = int(round_up(all, kSweep));
#pragma GCC unroll 1
    for (int first = int(thread); first < padded; first += kEach * kThreads) {
      float scores[kEach];
      const auto gather = [&](const auto* of_row) FERRY_INLINED {
        FERRY_UNROLL for (int i = 0; i < kEach; ++i) scores[i] =
            load(Single{}, of_row + row * a.stride + places[lesser(first + i * kThreads, all - 1)]);
      };
      a.type == Type::f32 ? gather(static_cast<const float*>(a.scores)) : gather(static_cast<const bf16*>(a.scores));
      FERRY_UNROLL for (int i = 0; i < kEach; ++i) {
        if (const int at = first + i * kThreads; at < padded)
          a.sieve.listed[row * a.sieve.room + at] = at < all ? score_of(order_key(scores[i])) : -kInfinity;
      }
    }
    team::barrier();
    return all;
  }

  static FERRY_INLINE void run(const Arguments& a, Memory& memory, Index row, unsigned thread) {
    const int lane = int(thread % wave::kWidth);
    const unsigned part = thread / wave::kWidth;
    Share share{row, 1, a.columns, a.lengths};
    std::int32_t* out = a.positions + row * a.k;
    if (share.length <= a.k) {
      for (Index j = thread; j < a.k; j += kThreads) out[j] = j < share.length ? std::int32_t(j) : -1;
      return;
    }
    const int candidates = list(a, memory, row, share.length, thread);
    const bool sifted = candidates >= a.k && candidates <= a.sieve.room;
    const Index all = sifted ? candidates : share.length, each = round_up(ceil_div(all, kWaves), kSweep);
    share.begin = lesser(part * each, all), share.end = lesser(share.begin + each, all);
    const Index start = row * (sifted ? a.sieve.room : a.stride), first = start + share.begin;
    const Searched own{
        sifted ? a.sieve.listed + first : nullptr, a.type, a.scores, first, share.end - share.begin, a.aligned, lane};
    const auto count = [&](unsigned waves, auto test) FERRY_INLINED {
      return int(team::sum<std::uint32_t>(own.count_if(test), memory.of_waves, thread, waves));
    };
    const std::uint32_t best = team::across_waves(own.best_key(), memory.of_waves, thread, greater<std::uint32_t>);
    Threshold cut = bisect(
        sifted ? std::uint32_t(a.sieve.leasts[row] >> 32) : order_key(-kInfinity), best, int(a.k), 0, sifted ? 6 : 2,
        [&](float least) FERRY_INLINED { return count(kWaves, [least](float score) { return score >= least; }); });
    // A NaN counts as -infinity.
    const float least = score_of(cut.key);
    const int above = count(part, [least](float score) { return score > least; });
    const int tied =
        count(part, [least](float score) { return score == least || (score != score && least == -kInfinity); });
    if (!sifted)
      return write_winners(a.type, a.scores, start, share,
                           {.key = cut.key,
                            .ties = std::uint64_t(cut.ties),
                            .above_before = std::uint64_t(above),
                            .tied_before = std::uint64_t(tied)},
                           lane, out);
    const int taken = lesser(tied, cut.ties);
    cut.ties -= taken;
    if (own.count > 0) write_listed(own.list, a.sieve.places + first, int(own.count), cut, lane, out + above + taken);
  }
};

}  // namespace

bool Sieve::pays(const Launch& launch, const TopKCall& call) {
  const Index columns = call.scores.extent(1);
  return launch.has_teams() && columns >= 16384 && call.positions.extent(1) <= columns / 8 &&
         4 * call.scores.extent(0) <= launch.waves_to_fill();
}

Sieve::Sieve(const Launch& launch, const TopKCall& call, Carver& carver) {
  const Index rows = call.scores.extent(0), columns = call.scores.extent(1);
  segments = lesser(launch.waves_to_fill() / greater<Index>(rows, 1), columns / 2048);
  room = columns / 8192 * 2048;
  words = ceil_div(columns, 64);
  leasts = carver.take<std::uint64_t>(rows);
  marks = carver.take<std::uint64_t>(rows * words);
  places = carver.take<std::int32_t>(rows * room);
  listed = carver.take<float>(rows * room);
}

void Sieve::run(const Launch& launch, const TopKCall& call) const {
  mark(launch, call, *this);
  team::launch<Chooser>(
      launch, call.scores.extent(0),
      {*this, call.scores.data(), static_cast<const std::int32_t*>(call.lengths.data()),
       static_cast<std::int32_t*>(call.positions.data()), call.scores.extent(1), call.scores.stride(0),
       call.positions.extent(1), call.scores.type(), rows_aligned(call.scores)});
}

}  // namespace ferry
