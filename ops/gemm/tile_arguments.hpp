// What the kernels that work in tiles are given.
#pragma once

#include "offload/omp/source.hpp"
#include "ops/gemm/output.hpp"
#include "ops/gemm/tiles.hpp"

namespace ferry::gemms {

/// Numbers the tiles of a batch of products, split after split, so that those which run together form a block and share
/// their panels in the cache. There are fewer than 2^31.
struct Order {
  struct Place {
    unsigned matrix;  ///< Counting through all splits.
    unsigned split, batch, band, strip;
  };

  Index count() const { return batches * bands * strips; }

  FERRY_INLINE Place find(Index item) const {
    constexpr unsigned kBlock = 16;
    const auto tiles = unsigned(bands * strips), number = unsigned(item);
    Place place{number};
    if (tiles > 1) {
      place.matrix = number / tiles;
      const unsigned tile = number - place.matrix * tiles, block = tile / kBlock / unsigned(strips);
      const unsigned rest = tile - block * kBlock * unsigned(strips),
                     height = lesser(kBlock, unsigned(bands) - block * kBlock);
      place.strip = rest / height, place.band = block * kBlock + rest - place.strip * height;
    }
    if (place.matrix >= batches) place.split = place.matrix / unsigned(batches);
    place.batch = place.matrix - place.split * unsigned(batches);
    return place;
  }

  Index batches, bands, strips;
};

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
