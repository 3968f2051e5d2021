// A convolution as an implicit product on the matrix units. A team takes 64 filters, 128 positions and a split of the
// sum. A thread gathers one position's inputs to team memory, in quads: 16 bytes of channels that share a tap.
#include "offload/omp/stage.hpp"
#include "ops/convolution/grid.hpp"

namespace ferry {
namespace {

template <class T>
struct PatchKernel {
  using Real = RealOf<T>;
  static constexpr int kThreads = 128, kRegisters = 255, kFilters = 64, kHalf = kFilters / 2, kQuads = 4;
  static constexpr int kRun = 16 / sizeof(T);
  using M = team::MmaFor<T>;
  using Sums = team::Sums<M, kHalf, wave::kWidth>;
  using Word = std::conditional_t<sizeof(T) == 2, std::uint16_t, T>;

  struct Arguments {
    FERRY_INLINE Index strips() const { return ceil_div(c.positions, kThreads); }
    FERRY_INLINE Index bands() const { return ceil_div(c.filters, kFilters); }
    FERRY_INLINE Index groups() const { return c.out.extents[1] / c.filters; }
    FERRY_INLINE Index quads() const {
      return c.slides[0].taps * c.slides[1].taps * c.slides[2].taps * ceil_div(c.channels, kRun);
    }

    Convolver<Real> c;
    Index share;  // of the quads
    Real* partial;
  };
  union Memory {
    struct {
      team::Stage<T, kFilters, kQuads> filters;
      team::Stage<T, kThreads, kQuads> patches;
    } stages[2];
    Real results[kHalf][kThreads + 8];
  };

  // A thread's way through the quads. Past the channels it reads the last again, and `deliver` makes that zero.
  struct Walker {
    FERRY_INLINE Walker(const Arguments& a, Index group, Index filter, const Position& p, Index first, Index count)
        : c(a.c), p(p), group(group), filter(filter), left(count) {
      const Index per_tap = (c.channels + kRun - 1) / kRun, tap = first / per_tap, row = tap / c.slides[2].taps;
      channel = (first - tap * per_tap) * kRun, tw = tap - row * c.slides[2].taps;
      td = row / c.slides[1].taps, th = row - td * c.slides[1].taps;
      aim();
    }
    FERRY_INLINE void aim() {
      from = c.source(p, td, th, tw), weights = c.weights + c.weight(group, filter, td, th, tw);
    }

    FERRY_INLINE void fetch(unsigned half) {
      FERRY_UNROLL for (int q = 0; q < kQuads; ++q) {
        const Word* inputs =
            static_cast<const Word*>(c.x.data) + greater<Index>(from, 0) + group * c.channels * c.x.strides[1];
        const int inside = left > 0 ? int(lesser<Index>(c.channels - channel, kRun)) : 0;
        FERRY_UNROLL for (int i = 0; i < kRun; ++i) held[q][i] =
            inputs[lesser(channel + i, c.channels - 1) * c.x.strides[1]];
        counts[q] = from < 0 ? 0 : inside;
        if (q % 2 == int(half)) {
          FERRY_UNROLL for (int i = 0; i < kRun; ++i) factors[q / 2][i] =
              weights[lesser(channel + i, c.channels - 1) * c.steps[5]];
          factor_counts[q / 2] = inside;
        }
        if (--left <= 0 || (channel += kRun) < c.channels) continue;
        channel = 0;
        if (++tw == c.slides[2].taps) tw = 0, ++th;
        if (th == c.slides[1].taps) th = 0, ++td;
        aim();
      }
    }

    template <class From>
    static FERRY_INLINE Quad quad_of(const From (&values)[kRun], int count) {
      matrix::Values<Word, kRun> run;
      FERRY_UNROLL for (int i = 0; i < kRun; ++i) {
        if constexpr (std::is_same_v<From, Word>) {
          run.value[i] = i < count ? values[i] : 0;
        } else {
          run.value[i] = i < count ? Word(bits_of(values[i]) >> 16) : 0;
        }
      }
      return __builtin_bit_cast(Quad, run);
    }
    template <class Stages>
    FERRY_INLINE void deliver(Stages& to, unsigned thread) const {
      FERRY_UNROLL for (int q = 0; q < kQuads; ++q) to.patches.at(0, thread, q) = quad_of(held[q], counts[q]);
      FERRY_UNROLL for (int q = 0; q < kQuads / 2; ++q) {
        to.filters.at(0, thread % kFilters, 2 * q + thread / kFilters) = quad_of(factors[q], factor_counts[q]);
      }
    }

    const Convolver<Real>& c;
    Position p;
    Index group, filter, left, channel, td, th, tw, from;
    const Real* weights;
    Word held[kQuads][kRun] = {};
    Real factors[kQuads / 2][kRun] = {};
    int counts[kQuads] = {}, factor_counts[kQuads / 2] = {};
  };

  static FERRY_INLINE void run(const Arguments& a, Memory& memory, Index item, unsigned thread) {
    const Convolver<Real>& c = a.c;
    const Index band = item % a.bands(), strip = item / a.bands() % a.strips(), matrix = item / a.bands() / a.strips();
    const Index group = matrix % a.groups(), split = matrix / a.groups(), number = strip * kThreads + thread;
    const Index first = band * kFilters, quads = lesser(a.share, a.quads() - split * a.share);
    const int filters = int(lesser<Index>(c.filters - first, kFilters));
    const unsigned lane = thread % wave::kWidth, left = thread - lane;
    const Position p = c.out.position(lesser(number, c.positions - 1));
    Walker walker{a, group, first + lesser(int(thread % kFilters), filters - 1), p, split * a.share, quads};
    Sums upper, lower;
#pragma GCC unroll 1
    for (Index turn = team::kFewRegisters ? 0 : -1; turn * kQuads < quads; ++turn) {
      auto& stage = memory.stages[turn & 1];
      if constexpr (team::kFewRegisters) walker.fetch(thread / kFilters);
      if (turn >= 0) walker.deliver(stage, thread);
      if (!team::kFewRegisters && walker.left > 0) walker.fetch(thread / kFilters);
      if (turn < 0) continue;
      team::barrier();
#pragma GCC unroll 1
      for (int step = 0; step < kQuads * kRun / M::kDepth; ++step) {
        upper.add(stage.filters, 0, stage.patches, left, step, lane);
        if (filters > kHalf) lower.add(stage.filters, kHalf, stage.patches, left, step, lane);
      }
    }
#pragma GCC unroll 1
    for (int top = 0; top < filters; top += kHalf, upper = lower) {
      team::barrier();
      upper.each(lane, [&](auto sum, int row, int column, int)
                           FERRY_INLINED { memory.results[row][left + column] = Real(sum); });
      team::barrier();
      const int rows = number < c.positions ? lesser(filters - top, kHalf) : 0;
#pragma GCC unroll 1
      for (int row = 0; row < rows; ++row) {
        const Index filter = group * c.filters + first + top + row;
        if (a.partial) {
          a.partial[(split * c.out.extents[1] + filter) * c.positions + number] = memory.results[row][thread];
        } else {
          c.finish(p, filter, memory.results[row][thread]);
        }
      }
    }
  }
};

}  // namespace

void convolve_in_tiles(const Launch& launch, const ConvolutionCall& call, Pass& pass) {
  with_stored_type(call.x.type(), [&]<class T>(T) {
    using K = PatchKernel<T>;
    using Real = RealOf<T>;
    typename K::Arguments a{Convolver<Real>::of(call)};
    const Index tiles = a.strips() * a.bands() * a.groups(),
                room = lesser<Index>(pass.room - pass.carver.bytes(), 16 << 20);
    const Index wanted =
        lesser(lesser(2 * launch.compute_units / tiles, a.quads() / 32), room / Index(sizeof(Real)) / call.out.size());
    a.share = round_up(ceil_div(a.quads(), greater<Index>(wanted, 1)), K::kQuads);
    const Index splits = ceil_div(a.quads(), a.share);
    if (splits > 1) a.partial = pass.carver.take<Real>(splits * call.out.size(), 1);
    if (!pass.launches) return;
    team::launch<K>(launch, splits * tiles, a);
    if (splits > 1) convolve_directly(launch, call, a.partial, splits);
  });
}

}  // namespace ferry
