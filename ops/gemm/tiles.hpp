// The tiles of c that `gemm` can work in, and what each costs.
#pragma once

#include <span>

namespace ferry::gemms {

/// Nanoseconds of one compute unit. They are a least-squares fit to random shapes of every regime on Hopper; only their
/// ratios matter, and other GPUs are taken to have the same.
struct Cost {
  double stage, tile;  ///< Its throughput: for each stage, and once more for each tile.
  double latency;      ///< Of a stage, however idle the unit.
  int resident;        ///< Tiles in progress.
};

/// A team's, or with no threads a wave's.
struct Tile {
  int rows, columns;
  int quads;  ///< Of 16 bytes, in a stage's row.
  Cost cost;
  int threads = 0;       ///< Whole waves of either width.
  int across = 1;        ///< Waves side by side.
  int registers = 128;   ///< Of a thread.
  bool steady = false;   ///< Whether it is worth a loop for each way of reading its operands.
  bool widened = false;  ///< Whether it needs `Launch::fast_f64`.
};

constexpr int kWaveTileRows = 32, kWaveTileColumns = 16;

constexpr Tile kTilesOfF64[] = {{128, 64, 4, {360, 1100, 600, 2}, 128, 2, 255, true},
                                {64, 64, 4, {165, 700, 570, 3}, 128, 2, 168, true},
                                {128, 16, 8, {310, 100, 730, 3}, 128, 1, 168},
                                {kWaveTileRows, kWaveTileColumns, 4, {50, 10, 200, 16}}};
constexpr Tile kTilesOfF32[] = {{128, 128, 4, {1750, 1000, 2000, 2}, 128, 2, 255, true},
                                {64, 64, 4, {470, 50, 810, 4}, 128, 2, 128},
                                {64, 64, 4, {320, 830, 570, 2}, 128, 2, 255, true, true},
                                {128, 16, 8, {750, 50, 660, 3}, 128, 1, 168},
                                {kWaveTileRows, kWaveTileColumns, 4, {170, 10, 200, 16}}};
constexpr Tile kTilesOfHalves[] = {{128, 128, 4, {450, 1000, 1000, 2}, 128, 2, 255, true},
                                   {64, 64, 4, {235, 50, 780, 4}, 128, 2, 128},
                                   {128, 16, 8, {540, 50, 780, 3}, 128, 1, 168},
                                   {kWaveTileRows, kWaveTileColumns, 4, {180, 20, 300, 16}}};

constexpr std::span<const Tile> tiles_of(std::size_t element_bytes) {
  if (element_bytes == 8) return kTilesOfF64;
  if (element_bytes == 4) return kTilesOfF32;
  return kTilesOfHalves;
}

}  // namespace ferry::gemms
