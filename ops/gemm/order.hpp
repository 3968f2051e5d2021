#pragma once

#include "offload/numbers.hpp"

namespace ferry::gemms {

/// Numbers the tiles of a batch of products, split after split, so that those which run together form a block and share
/// their panels in the cache. There are fewer than 2^31.
struct Order {
  struct Place {
    unsigned matrix;  ///< Counting through all splits.
    unsigned split, batch, band, strip;
  };

  Index count() const { return batches * bands * strips; }

  FERRY_IN_KERNEL Place find(Index item) const {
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

}  // namespace ferry::gemms
