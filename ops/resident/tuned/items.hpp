// The order in which a resident product's weights are read: by item, chunk of x, band of rows, and slot.
#pragma once

#include "offload/arch/tile.hpp"
#include "ops/resident/kernels.hpp"

namespace ferry::resident {

using namespace tile;

constexpr int kThreads = kWaves * kWaveWidth;

/// Items that run together have the same rows, so tokens that chose one expert share its weights in the cache. Gated,
/// the bands take the two matrices in turn.
struct Item {
  Item() = default;
  FERRY_DEVICE Item(const Product& p, int index) {
    const int part = p.by_groups.into(index), group = index - part * p.groups, tile = p.by_batches.into(group);
    batch = group - tile * p.batches, first_token = tile << p.tile_shift;
    tokens = lesser(1 << p.tile_shift, p.tokens - first_token);
    first_row = part * p.part_rows, rows = lesser(p.part_rows, p.rows - first_row);
    bands = uniform((p.by_band_rows.into(rows - 1) + 1) << p.gated);
  }

  /// Of the matrix.
  FERRY_DEVICE int row_of(const Product& p, int band) const { return first_row + (band >> p.gated) * p.band_rows; }
  FERRY_DEVICE int rows_in(const Product& p, int band) const {
    return lesser(p.band_rows, rows - (band >> p.gated) * p.band_rows);
  }
  /// Of a slot in spans.
  FERRY_DEVICE const std::byte* source(const Product& p, Word matrix, int piece, int band) const {
    return (band & p.gated ? p.values[1] : p.values[0]) + matrix * p.matrix_stride +
           std::uint64_t{Word(row_of(p, band))} * p.spans.row_bytes + p.spans.start(piece);
  }
  /// Where lane i finds the id of term i.
  FERRY_DEVICE int own_id(const Product& p) const {
    return (first_token * p.batches + batch) * p.terms + lesser(lane(), p.terms - 1);
  }

  int batch, first_token, tokens, first_row, rows, bands;
};

/// The slots whose x is in shared memory together. Where there are several terms, none has a slot that is not full.
struct Chunk {
  Chunk() = default;
  FERRY_DEVICE explicit Chunk(const Product& p) { next(p); }

  FERRY_DEVICE void next(const Product& p) {
    first += slots;
    slots = uniform(lesser(p.chunk_slots, p.terms * p.pieces - first));
    slices = lesser(slots * p.across, p.terms * p.slices - first * p.across);
  }
  FERRY_DEVICE bool opens() const { return first == 0; }
  /// Of x.
  FERRY_DEVICE int first_column(const Product& p) const {
    return first * p.across * (kSliceBytes / 2) << p.width_shift;
  }
  FERRY_DEVICE int columns(const Product& p) const { return slices * (kSliceBytes / 2) << p.width_shift; }

  int first = 0, slots = 0, slices = 0;
};

/// A wave's part of its team's slots: two slices from `slice` on, and 16 rows from `top` on.
struct Seat {
  FERRY_DEVICE explicit Seat(const Product& p)
      : team(wave_index() / kTeamWaves),
        top(16 * p.by_abreast.into(wave_index() % kTeamWaves)),
        slice(2 * (wave_index() % kTeamWaves - top / 16 * p.abreast)),
        slices(top < p.band_rows ? lesser(p.across - slice, 2) : 0) {}
  int team, top, slice, slices;  // the last are those that a full slot has for it
};

/// Where a slice's scales start in a row of them.
FERRY_DEVICE Word scale_column(int slice, int slice_shift, int width_shift) {
  return Word(slice) >> slice_shift << (1 + width_shift);
}

constexpr int kSliceLoads = kSliceBytes / kStripBytes;

/// A lane's part of a slice, from a row in each strip. FP8 has one scale for the row. MXFP4 has 8, one for each column
/// of the sums, of which the lane loads those from `first_scale()` on.
struct Slice {
  using Scales = std::conditional_t<kStripSums == 8, std::uint64_t, Word>;

  static FERRY_DEVICE int first_scale() { return kStripSums == 8 ? 0 : sum_column(0) % 8; }
  FERRY_DEVICE Word scale_byte(int r) const {
    return Word(scales[sum_strip(r)] >> 8 * (kStripSums == 8 ? sum_column(r) % 8 : sum_offset(r))) & 0xFF;
  }

  Fragment values[kSliceLoads];
  Scales scales[kStrips];
};

template <int kWidthShift>
FERRY_DEVICE Slice::Scales load_scales(const std::byte* from) {
  using Bytes = std::conditional_t<kStripSums == 2, std::uint16_t, Slice::Scales>;
  return *reinterpret_cast<const std::conditional_t<kWidthShift == 2, Bytes, Word>*>(from);
}

struct alignas(16) ProductShared {
  // After each token, against bank conflicts.
  static constexpr int kPadding = 4, kSumStride = 16 * kWaves + 4;

  static FERRY_DEVICE ProductShared& get() { return dynamic_shared<ProductShared>(); }
  FERRY_DEVICE Quad* x_of(const Product& p, int token) {
    return x + token * ((kXBytes / 16 >> p.tile_shift) + kPadding);
  }

  // In each slice, the i-th Quads that its 8 Quads of weights meet lie together.
  Quad x[kXBytes / 16 + kMostTile * kPadding];
  Quad zeros[32];
  union {
    float sums[kMostSums][kSumStride];  // [band and token, wave and row]
    struct {
      float sums[tuned::spans::kMostSums];  // [row, matrix, group]
      Word grid[tuned::spans::kGridWords];
    } spans;
  };
  float squares[kMostTile][kWaves];
};

}  // namespace ferry::resident
