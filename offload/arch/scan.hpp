// A running sum over the threads of a workgroup.
#pragma once

#include "offload/arch/tile.hpp"

namespace ferry::tile {

struct Scan {
  int before, total;
};

/// Over this lane and those before it.
FERRY_DEVICE int running_sum(int value) {
#pragma unroll
  for (int step = 1; step < kWaveWidth; step *= 2) {
    const int other = shuffle(value, greater(lane() - step, 0));
    if (lane() >= step) value += other;
  }
  return value;
}

/// For all threads together. It has one barrier, and needs another before `wave_sums` is used again.
template <int kWaves>
FERRY_DEVICE Scan scan(int value, int (&wave_sums)[kWaves]) {
  static_assert(kWaves <= kWaveWidth);
  const int sum = running_sum(value);
  if (lane() == kWaveWidth - 1) wave_sums[wave_index()] = sum;
  barrier();
  const int theirs = lane() < kWaves ? wave_sums[lane()] : 0;
  return {sum - value + wave_sum(lane() < wave_index() ? theirs : 0), wave_sum(theirs)};
}

}  // namespace ferry::tile
