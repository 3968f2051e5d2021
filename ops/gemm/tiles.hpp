// The tiles of c that `gemm` can work in, and what each costs.
#pragma once

#include <span>

namespace ferry::gemms {

/// Costs here are nanoseconds of one compute unit. They are a least-squares fit to random shapes of every regime on an
/// H100, and other GPUs are taken to have the same ratios.
struct Cost {
  double stage, tile;     ///< Its throughput: for each stage, and once more for each tile.
  double entry, crossed;  ///< For each element of c, written along its grain or against it.
  double latency;         ///< Of a stage, however idle the unit.
  int resident;           ///< Tiles in progress.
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

constexpr Tile kTilesOfF64[] = {{128, 64, 4, {319, 1190, 0.19, 0.19, 568, 2}, 128, 2, 255, true},
                                {64, 64, 4, {149, 874, 0.17, 0.17, 535, 3}, 128, 2, 168, true},
                                {64, 32, 8, {175, 340, 0.19, 0.22, 560, 4}, 128, 1, 128},
                                {128, 16, 8, {243, 623, 0.16, 0.32, 825, 3}, 128, 1, 168},
                                {kWaveTileRows, kWaveTileColumns, 4, {35, 64, 0.38, 0.16, 718, 16}}};
constexpr Tile kTilesOfF32[] = {{128, 128, 4, {1620, 380, 0.14, 0.14, 2070, 2}, 128, 2, 255, true},
                                {64, 64, 4, {419, 153, 0.14, 0.14, 970, 4}, 128, 2, 128},
                                {64, 64, 4, {288, 1170, 0.038, 0.038, 566, 2}, 128, 2, 255, true, true},
                                {128, 16, 8, {650, 282, 0.13, 0.15, 1190, 3}, 128, 1, 168},
                                {kWaveTileRows, kWaveTileColumns, 4, {142, 4.8, 0.11, 0.018, 2260, 16}}};
constexpr Tile kTilesOfHalves[] = {{128, 128, 4, {391, 1850, 0.064, 0.064, 738, 2}, 128, 2, 255, true},
                                   {64, 64, 4, {157, 512, 0.032, 0.032, 821, 4}, 128, 2, 128},
                                   {128, 16, 8, {19, 895, 0.056, 0.13, 1060, 3}, 128, 1, 168},
                                   {kWaveTileRows, kWaveTileColumns, 4, {51, 37, 0.22, 0.092, 2040, 16}}};

constexpr double kFillStages = 0.22;                              ///< The latency of a tile's start and end.
constexpr double kSingleHalf = 0.056, kSingleHalfLatency = 0.13;  ///< For 16 bits of a stage that are read alone.
constexpr double kJoin = 4170, kPartialByte = 0.16;               ///< Of adding splits.
constexpr double kEntryLane = 3.4, kEntryTerm = 0.13, kEntryLatency = 89;  ///< Of `Plan::kEntries`.
/// Of `Plan::kBundles`: for 16 rows of an operand by 16 columns, for as much of c, and for a byte that is copied.
constexpr double kBundleStep = 11, kBundleEnding = 32, kBundleByte = 0.014;

/// Those that go by the type: f64, f32 or 16 bits.
constexpr struct TypeCost {
  double sector, line;     ///< For 32 bytes, and for a row's own 128, that a wave's tile touches in a stage.
  double copy, sum, term;  ///< Of `Plan::kPacks`: for an element of an operand, one of c, and a multiply-add.
} kTypeCosts[] = {{0.14, 0.25, 0.5, 0.2, 0.013}, {0.43, 0.55, 0.22, 0.11, 0.0087}, {0.97, 1.2, 0.23, 0.09, 0.0061}};

constexpr std::span<const Tile> tiles_of(std::size_t element_bytes) {
  if (element_bytes == 8) return kTilesOfF64;
  if (element_bytes == 4) return kTilesOfF32;
  return kTilesOfHalves;
}

}  // namespace ferry::gemms
