#pragma once

#include "offload/arch/tile.hpp"
#include "ops/attention/row_job.hpp"

namespace ferry::tuned {

/// What a RowBlock needs of a tuned kernel's wave.
struct TunedWave {
  static constexpr int kWidth = tile::kWaveWidth;
  static FERRY_DEVICE float across(float value, int, int step) { return tile::shuffle_xor(value, step); }
  static FERRY_DEVICE bool agreed(bool in_all_lanes) { return tile::uniform(int{in_all_lanes}); }
  static FERRY_DEVICE int lane() { return tile::lane(); }
  static FERRY_DEVICE const RowJob& again(const RowJob& job) { return tile::unchanging(job); }
};

}  // namespace ferry::tuned
