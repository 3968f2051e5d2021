// `gemm` on a device. Tiles are for the matrix units. Here is the kernel for matrices too small to fill one, in which a
// run of lanes takes one entry of c. It also adds up the splits of k, always in the same order.
#include "offload/omp/team.hpp"
#include "ops/gemm/output.hpp"
#include "ops/gemm/tiles.hpp"

namespace ferry::gemms {
namespace {

// With no b, the entries of `a` are summed along k. A split takes every `splits`-th run of `span` terms.
template <class Real>
struct EntryArguments {
  Matrices a, b;
  Index a_column, batches, m, n, k, splits, lanes;
  Output<Real> out;
  int span_bits;
};

template <class T>
struct EntryKernel {
  using Real = RealOf<T>;
  using Arguments = EntryArguments<Real>;

  static FERRY_INLINE void run(const Arguments& g, Index id) {
    const int span = 1 << g.span_bits, part = int(id) & (span - 1);
    const Index entry = lesser(id, g.lanes - 1) >> g.span_bits, line = entry / g.n, column = entry - line * g.n;
    const Index matrix = line / g.m, row = line - matrix * g.m;
    const Index split = g.splits > 1 ? matrix / g.batches : 0, batch = matrix - split * g.batches;
    const Index first = split * span + part, step = g.splits * span;
    const auto *a = static_cast<const T*>(g.a.data), *b = static_cast<const T*>(g.b.data);
    Index in_a = g.a.at(batch, row, first) + column * g.a_column, in_b = g.b.at(batch, first, column);
    const Index a_step = step * g.a.column, b_step = step * g.b.row;
    Real sum[1] = {};
    if (g.b.data) {
      constexpr int kInFlight = wave::kWidth == 1 ? 1 : sizeof(T) == 8 ? 8 : 16;
      Index p = first;
#pragma GCC unroll 1
      for (; kInFlight > 1 && p + (kInFlight - 1) * step < g.k; p += kInFlight * step) {
        Real lefts[kInFlight], rights[kInFlight];
        FERRY_UNROLL for (int i = 0; i < kInFlight; ++i, in_a += a_step, in_b += b_step) {
          lefts[i] = real_at(a, in_a), rights[i] = real_at(b, in_b);
        }
        FERRY_UNROLL for (int i = 0; i < kInFlight; ++i) sum[0] += lefts[i] * rights[i];
      }
#pragma GCC unroll 4
      for (; p < g.k; p += step, in_a += a_step, in_b += b_step) sum[0] += real_at(a, in_a) * real_at(b, in_b);
    } else if constexpr (sizeof(T) > 2) {
#pragma GCC unroll 4
      for (Index p = first; p < g.k; p += step, in_a += a_step) sum[0] += a[in_a];
    }
    wave::sum_each(sum, wave::lane(id), span);
    if (part == 0 && id < g.lanes)
      g.out.write(g.out.c.at(matrix, row, column), g.out.finished(sum[0], matrix, row, column));
  }
};

template <class T>
void launch_entries(const Launch& launch, EntryArguments<RealOf<T>> g) {
  g.lanes = g.splits * g.batches * g.m * g.n << g.span_bits;
  team::launch_waves<EntryKernel<T>>(launch, ceil_div(g.lanes, launch.wave_width), g);
}

}  // namespace

void run_plan(const Launch& launch, const GemmCall& g, const Plan& plan, void* partial) {
  const Index batches = g.c.extent(0), m = g.c.extent(1), n = g.c.extent(2);
  with_operand_type(g.a.type(), [&]<class T>(T) {
    using Real = RealOf<T>;
    const auto out = Output<Real>::of(g);
    if (plan.tile == Plan::kBundles) {
      multiply_bundles(launch, g);
    } else if (plan.tile == Plan::kPacks) {
      multiply_packs(launch, g);
    } else if (plan.tile == Plan::kEntries) {
      launch_entries<T>(launch, {Matrices::of(g.a), Matrices::of(g.b), 0, batches, m, n, g.a.extent(2), plan.splits, 0,
                                 partial ? Output<Real>::partial(static_cast<Real*>(partial), m, n) : out,
                                 span_bits(launch, g, plan.splits)});
    } else {
      (tiles_of(sizeof(T))[plan.tile].threads > 0 ? multiply_tiles : multiply_fragments)(launch, g, plan, partial);
    }
  });
  if (partial) add_splits(launch, g, partial, plan.splits);
}

void add_splits(const Launch& launch, const GemmCall& g, void* partial, Index splits) {
  const Index m = g.c.extent(1), n = g.c.extent(2);
  const auto add = [&]<class Real>(Real) {
    launch_entries<Real>(launch, {{partial, m * n, n, g.c.size()},
                                  {},
                                  1,
                                  g.c.extent(0),
                                  m,
                                  n,
                                  splits,
                                  1,
                                  0,
                                  Output<Real>::of(g),
                                  span_bits(launch, g.c.size(), splits)});
  };
  g.c.type() == Type::f64 ? add(double{}) : add(float{});
}

}  // namespace ferry::gemms
