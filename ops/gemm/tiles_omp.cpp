// `gemm` on the matrix units. A team takes a tile of c and one split of k. It copies panels of a and b to team memory,
// whatever their strides, and each of its waves multiplies its own part of the tile.
#include "ops/gemm/band.hpp"
#include "ops/gemm/tile_arguments.hpp"

namespace ferry::gemms {
namespace {

using team::Walk;

template <class T, int kNumber>
struct TileKernel {
  using Real = RealOf<T>;
  using Arguments = TileArguments<Real>;
  static constexpr Tile kTile = tiles_of(sizeof(T))[kNumber];
  static constexpr int kThreads = kTile.threads, kRegisters = kTile.registers, kWaves = kThreads / wave::kWidth;
  static constexpr int kWaveRows = kTile.rows / (kWaves / kTile.across), kWaveColumns = kTile.columns / kTile.across;
  static constexpr int kBandRows = lesser<int>(kWaveRows, 128 / sizeof(Real)), kBandColumns = lesser(kWaveColumns, 32);
  using Left = team::Courier<T, kTile.rows, kTile.quads, kThreads>;
  using Right = team::Courier<T, kTile.columns, kTile.quads, kThreads>;
  static constexpr int kDepth = Left::Target::kDepth;
  static_assert(Left::kTakesAnyWalk && Right::kTakesAnyWalk);
  using M = team::MmaFor<T, kTile.widened>;
  using Sums = team::Sums<M, kWaveRows, kWaveColumns>;

  union Memory {
    struct {
      typename Left::Target a;
      typename Right::Target b;
    } stages[2];
    Band<Real, kBandRows, kBandColumns> bands[kWaves];
  };

  // A thread's wave, and where that wave's part starts in the tile.
  struct Seat {
    FERRY_INLINE explicit Seat(unsigned thread)
        : thread(thread),
          wave(thread / wave::kWidth),
          top(int(wave / kTile.across * kWaveRows)),
          left(int(wave % kTile.across * kWaveColumns)) {}
    unsigned thread, wave;
    int top, left;
  };

  static FERRY_INLINE void run(const Arguments& g, Memory& memory, Index item, unsigned thread) {
    if constexpr (!kTile.widened || team::kCanWiden) {
      const Order::Place place = g.order.find(item);
      const Index row = Index{place.band} * kTile.rows, column = Index{place.strip} * kTile.columns,
                  first = place.split * g.share;
      const Corner tile{place.matrix, row, column, int(lesser<Index>(g.m - row, kTile.rows)),
                        int(lesser<Index>(g.n - column, kTile.columns))};
      Sums sums;
      multiply(g, memory, tile, Seat{thread}, g.a.at(place.batch, row, first), g.b.at(place.batch, column, first),
               int(lesser(g.share, g.k - first)), sums);
      finish(g, memory, tile, Seat{thread}, sums);
    }
  }

  // In each turn it delivers one stage, starts to fetch the next, and multiplies the first.
  static FERRY_INLINE void multiply(const Arguments& g, Memory& memory, const Corner& tile, Seat seat,
                                    const std::byte* a, const std::byte* b, int unread, Sums& sums) {
    const unsigned thread = seat.thread;
    Left from_a;
    Right from_b;
    unsigned turn = 0;
    const auto fetch = [&](Walk of_a, Walk of_b, int depth) FERRY_INLINED {
      from_a.fetch(of_a, g.a, a, tile.rows, depth, thread), from_b.fetch(of_b, g.b, b, tile.columns, depth, thread);
      a += Index{kDepth} * g.a.column_stride, b += Index{kDepth} * g.b.column_stride, unread -= depth;
    };
    const auto deliver = [&](Walk of_a, Walk of_b) FERRY_INLINED {
      turn ^= 1;
      from_a.deliver(of_a, memory.stages[turn].a, thread), from_b.deliver(of_b, memory.stages[turn].b, thread);
    };
    const auto add = [&](int step) FERRY_INLINED {
      sums.add(memory.stages[turn].a, seat.top, memory.stages[turn].b, seat.left, step, thread % wave::kWidth);
    };
    // A large tile leaves too few waves to hide branches, and turns of whole stages and known walks have none.
    const auto steady_turns = [&](Walk of_a, Walk of_b) FERRY_INLINED {
      if (g.a.walk != of_a || g.b.walk != of_b) return;
#pragma GCC unroll 1
      while (unread >= kDepth) {
        deliver(of_a, of_b), fetch(of_a, of_b, kDepth);
        team::barrier();
        FERRY_UNROLL for (int step = 0; step < kDepth / M::kDepth; ++step) add(step);
      }
    };
    const bool inside = seat.top < tile.rows && seat.left < tile.columns;
    int held = 0;
    do {
      // Plain multiply-adds outweigh the branches, and take long to compile.
      if constexpr (kTile.steady && M::kSums > 1) {
        constexpr Walk kAlong = team::usual_along(sizeof(T)), kAcross = team::usual_across(sizeof(T));
        if (held > 0) {
          steady_turns(kAlong, kAlong), steady_turns(kAlong, kAcross);
          steady_turns(kAcross, kAlong), steady_turns(kAcross, kAcross);
        }
      }
      const int ready = held, steps = inside ? (ready + M::kDepth - 1) / M::kDepth : 0;
      held = lesser(unread, kDepth);
      if (ready > 0) deliver(g.a.walk, g.b.walk);
      if (held > 0) fetch(g.a.walk, g.b.walk, held);
      if (ready == 0) continue;
      team::barrier();
      if (ready < kDepth) {
        memory.stages[turn].a.clear_from(ready, thread, kThreads),
            memory.stages[turn].b.clear_from(ready, thread, kThreads);
        team::barrier();
      }
#pragma GCC unroll 1
      for (int step = 0; step < steps; ++step) add(step);
    } while (held > 0);
  }

  static FERRY_INLINE void finish(const Arguments& g, Memory& memory, const Corner& tile, Seat seat, const Sums& sums) {
    const Output<Real>& out = g.out;
    auto& band = memory.bands[seat.wave];
    constexpr int kAbreast = kWaveColumns / kBandColumns;
    const int turns = (lesser(kWaveRows, tile.rows) + kBandRows - 1) / kBandRows * kAbreast;
#pragma GCC unroll 1
    for (int number = 0; number < turns; ++number) {
      const int down = seat.top + number / kAbreast * kBandRows, across = seat.left + number % kAbreast * kBandColumns;
      const Corner at{tile.batch, tile.row + down, tile.column + across, lesser(tile.rows - down, kBandRows),
                      tile.columns - across};
      const bool any = at.rows > 0 && at.columns > 0;
      team::barrier();
      band.take(sums, number, out.alpha, team::fresh(seat.thread) % wave::kWidth);
      team::barrier();
      if (!out.scales_only()) {
        if (any) band.finish(out, at, team::fresh(seat.thread) % wave::kWidth);
        team::barrier();
      }
      if (any) band.store(out, at, g.stores_runs, team::fresh(seat.thread) % wave::kWidth);
    }
  }
};

template <class T, int kNumber = 0>
void launch_tiles(const Launch& launch, const Plan& plan, const TileArguments<RealOf<T>>& g) {
  if constexpr (tiles_of(sizeof(T))[kNumber].threads > 0) {
    if (plan.tile != kNumber) return launch_tiles<T, kNumber + 1>(launch, plan, g);
    team::launch<TileKernel<T, kNumber>>(launch, plan.splits * g.order.count(), g);
  }
}

}  // namespace

void multiply_tiles(const Launch& launch, const GemmCall& g, const Plan& plan, void* partial) {
  with_operand_type(g.a.type(),
                    [&]<class T>(T) { launch_tiles<T>(launch, plan, TileArguments<RealOf<T>>::of(g, plan, partial)); });
}

}  // namespace ferry::gemms
