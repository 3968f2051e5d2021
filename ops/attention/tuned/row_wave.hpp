#pragma once

#include "offload/hip/tile.hpp"

namespace ferry::tuned {

/// What a RowBlock needs of a tuned kernel's wave.
struct TunedWave {
  static constexpr int kWidth = tile::kWaveWidth;
  static FERRY_DEVICE float across(float value, int, int step) { return tile::shuffle_xor(value, step); }
};

}  // namespace ferry::tuned
