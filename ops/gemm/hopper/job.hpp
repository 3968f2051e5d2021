// What Hopper's two main loops of `gemm` share. In both, one warpgroup fills a ring of stages and two multiply, while a
// persistent grid walks the items: a tile of c and one split of k.
#pragma once

#include <span>

#include "offload/alignment.hpp"
#include "offload/arch/hopper.hpp"
#include "offload/hip/pass.hpp"
#include "ops/gemm/epilogue.hpp"
#include "ops/gemm/order.hpp"

namespace ferry::tuned::gemms {

using namespace tile;
using ferry::gemms::Epilogue, ferry::gemms::Matrices, ferry::gemms::Order;
using hopper::Barrier, hopper::Cursor, hopper::kGroupThreads;

constexpr int kMultiplyingWaves = 8;

struct Tile {
  int rows, columns, depth;  ///< The last is a stage's.
  int across;                ///< Waves side by side.
  double stage, ending;      ///< Nanoseconds, fitted to random shapes.
};

/// The products of a wider tile take too many registers for a fourth warpgroup.
constexpr int kWidestByThreads = 192;
constexpr Tile kTilesOfHalves[] = {
    {128, 256, 64, 1, 560, 401}, {128, 192, 64, 1, 420, 536}, {128, 128, 64, 1, 300, 446}, {128, 64, 64, 1, 180, 242}};
constexpr Tile kTilesOfWords[] = {{128, 128, 16, 4, 992, 887}, {128, 64, 16, 2, 494, 694}, {64, 64, 32, 4, 525, 631},
                                  {128, 32, 32, 1, 526, 476},  {128, 16, 32, 1, 338, 405}, {32, 32, 64, 4, 320, 438}};

constexpr std::span<const Tile> tiles_of(Type type) {
  if (type == Type::bf16 || type == Type::f16) return kTilesOfHalves;
  return kTilesOfWords;
}

/// Whether an operand of 16 bits, a or b^T, is read by its columns. Its rows or those must be runs.
inline bool is_turned(const ConstView& view) {
  return view.stride(2) != 1 || (view.stride(1) == 1 && view.extent(1) > view.extent(2));
}

/// Whether a product of 16 bits with no splits leaves by bulk copies.
inline bool stores_boxes(const GemmCall& g) {
  return !g.is_fused() && g.beta == 0 && g.c.type() != Type::f32 && g.c.stride(2) == 1 && rows_aligned(g.c) &&
         g.c.extent(2) % 8 == 0;
}

struct Plan {
  int tile;
  int cluster;          ///< Workgroups on tiles one under the other, which share their copies of b.
  bool by_threads;      ///< Whether threads copy a and b, in place of bulk copies.
  Index splits, share;  ///< Of k.
};

template <class Real>
struct Job {
  static Job of(const GemmCall& g, const Plan& plan, void* partial) {
    const Tile& tile = tiles_of(g.a.type())[plan.tile];
    const Index m = g.c.extent(1), n = g.c.extent(2);
    const Order order{g.c.extent(0), ceil_div(m, tile.rows * plan.cluster), ceil_div(n, tile.columns)};
    return {partial ? Epilogue<Real>::partial(static_cast<Real*>(partial), m, n) : Epilogue<Real>::of(g),
            order,
            int(m),
            int(n),
            int(g.a.extent(2)),
            int(plan.share),
            int(order.count() * plan.splits),
            plan.cluster};
  }
  hip::Shape shape(const Pass& pass, int threads, int shared_bytes) const {
    return {lesser(items, pass.compute_units / cluster) * cluster, threads, shared_bytes, false, cluster};
  }

  Epilogue<Real> out;
  Order order;
  int m, n, k, share, items, cluster;
};

struct Item {
  int matrix, batch;  // the first counts through all splits
  int row, column, first, depth;
};

template <int kRows, int kColumns, class Real, class Visit>
FERRY_DEVICE void for_each_item(const Job<Real>& p, Visit visit) {
  const int paired = p.cluster - 1;
#pragma unroll 1
  for (Word index = blockIdx.x >> paired; index < Word(p.items); index += gridDim.x >> paired) {
    const Order::Place place = p.order.find(index);
    const int first = int(place.split) * p.share;
    visit(Item{int(place.matrix), int(place.batch), int((place.band << paired) + (blockIdx.x & paired)) * kRows,
               int(place.strip) * kColumns, first, lesser(p.share, p.k - first)});
  }
}

struct Signals {
  Barrier full, empty;
};

void multiply_halves(Pass& pass, const GemmCall& g, const Plan& plan, void* partial);
void multiply_words(Pass& pass, const GemmCall& g, const Plan& plan, void* partial);
/// Finishes c from contiguous sums [splits, batch, m, n], which it adds in a fixed order.
void add_splits(Pass& pass, const GemmCall& g, const void* partial, Index splits);

}  // namespace ferry::tuned::gemms
