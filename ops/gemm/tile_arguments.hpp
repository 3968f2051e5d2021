// What the kernels that work in tiles are given.
#pragma once

#include "offload/omp/source.hpp"
#include "ops/gemm/order.hpp"
#include "ops/gemm/output.hpp"
#include "ops/gemm/tiles.hpp"

namespace ferry::gemms {

template <class Real>
struct TileArguments {
  static TileArguments of(const GemmCall& g, const Plan& plan, void* partial) {
    const Tile& tile = tiles_of(size_of(g.a.type()))[plan.tile];
    const Index m = g.c.extent(1), n = g.c.extent(2);
    const auto out = partial ? Output<Real>::partial(static_cast<Real*>(partial), m, n) : Output<Real>::of(g);
    const auto bits = std::uintptr_t(out.c.data) / size_of(out.type) | out.c.batch | out.c.row | n;
    const auto source = [&](const ConstView& view) {
      team::Source source = team::Source::of(view);
      if (tile.steady && source.walk == team::Walk::runs) source.walk = team::usual_along(size_of(view.type()));
      return source;
    };
    return {source(g.a),
            source(g.b.transpose(1, 2)),
            m,
            n,
            g.a.extent(2),
            plan.share,
            {g.c.extent(0), ceil_div(m, tile.rows), ceil_div(n, tile.columns)},
            out,
            out.c.column == 1 && bits % (16 / sizeof(Real)) == 0};
  }

  team::Source a, b;  // b as [n, k]
  Index m, n, k, share;
  Order order;
  Output<Real> out;
  bool stores_runs;
};

}  // namespace ferry::gemms
