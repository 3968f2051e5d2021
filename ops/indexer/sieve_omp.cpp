// Portable top-k for a few long rows, in three launches. A sample of each row gives a score that a little over k are
// likely to reach. Many waves count those candidates and then list them, and a team selects among them.
//
// The list is only a cache: where it would be too short or too long, the team searches the row itself.
#include "offload/omp/team.hpp"
#include "ops/common/select.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry {
namespace {

constexpr int kSamples = 1024, kInFlight = 16;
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

// Without `writes` it finds the rows' least candidates, and counts.
void sift(const Launch& launch, const TopKCall& call, const Sieve& sieve, bool writes) {
  const Index columns = call.scores.extent(1), stride = call.scores.stride(0), k = call.positions.extent(1);
  const Index segments = sieve.segments, room = sieve.room;
  const Type type = call.scores.type();
  const void* scores = call.scores.data();
  const auto* lengths = static_cast<const std::int32_t*>(call.lengths.data());
  std::uint64_t* leasts = sieve.leasts;
  std::int32_t *counts = sieve.counts, *places = sieve.places;
  float* listed = sieve.listed;
  const Grid grid = launch.grid(call.scores.extent(0) * segments);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk)                                                         \
    is_device_ptr(scores, lengths, leasts, counts, places, listed) FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    const Index item = wave::item(id);
    const int lane = wave::lane(id);
    const Share share{item, segments, columns, lengths};
    if (share.length <= k) continue;
    const Index first = share.row * stride;
    const std::uint64_t least =
        writes ? leasts[share.row] : least_candidate(type, scores, first, share.length, k, lane);
    const auto passes = [least](Index j, std::uint32_t key) {
      return (std::uint64_t{key} << 32 | ~std::uint32_t(j)) >= least;
    };
    int count = 0;
    if (!writes) {
      for_each_key<kInFlight>(type, scores, first, share, lane,
                              [&](Index j, std::uint32_t key) { count += passes(j, key); });
      count = wave::sum(count, lane);
      if (lane == 0) counts[item] = count;
      if (lane == 0 && item == share.row * segments) leasts[share.row] = least;
      continue;
    }
    for (Index s = share.row * segments + lane; s < item; s += wave::kWidth) count += counts[s];
    count = wave::sum(count, lane);
    float* list = listed + share.row * room;
    std::int32_t* list_places = places + share.row * room;
    for_each_key<kInFlight>(type, scores, first, share, lane, [&](Index j, std::uint32_t key) {
      const wave::Census passed = wave::count(passes(j, key), lane);
      if (const int at = count + passed.before; passes(j, key) && at < int(room))
        list[at] = score_of(key), list_places[at] = std::int32_t(j);
      count += passed.total;
    });
    if (item % segments == segments - 1)
      for (Index at = count + lane; at < lesser(round_up(count, kSweep), room); at += wave::kWidth)
        list[at] = -kInfinity, list_places[at] = -1;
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

  static FERRY_INLINE void run(const Arguments& a, Memory& memory, Index row, unsigned thread) {
    const int lane = int(thread % wave::kWidth);
    const unsigned part = thread / wave::kWidth;
    Share share{row, 1, a.columns, a.lengths};
    std::int32_t* out = a.positions + row * a.k;
    if (share.length <= a.k) {
      for (Index j = thread; j < a.k; j += kThreads) out[j] = j < share.length ? std::int32_t(j) : -1;
      return;
    }
    int candidates = 0;
    for (Index s = lane; s < a.sieve.segments; s += wave::kWidth)
      candidates += a.sieve.counts[row * a.sieve.segments + s];
    candidates = wave::sum(candidates, lane);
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
  leasts = carver.take<std::uint64_t>(rows);
  counts = carver.take<std::int32_t>(rows * segments);
  places = carver.take<std::int32_t>(rows * room);
  listed = carver.take<float>(rows * room);
}

void Sieve::run(const Launch& launch, const TopKCall& call) const {
  sift(launch, call, *this, false);
  sift(launch, call, *this, true);
  team::launch<Chooser>(
      launch, call.scores.extent(0),
      {*this, call.scores.data(), static_cast<const std::int32_t*>(call.lengths.data()),
       static_cast<std::int32_t*>(call.positions.data()), call.scores.extent(1), call.scores.stride(0),
       call.positions.extent(1), call.scores.type(), rows_aligned(call.scores)});
}

}  // namespace ferry
