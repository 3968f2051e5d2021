// The order in which a resident product's weights are read: by item, chunk of x, fragment of rows, and slot.
#pragma once

#include "offload/arch/tile.hpp"
#include "ops/resident/kernels.hpp"

namespace ferry::resident {

using namespace tile;

/// Gated, fragments take the two matrices in turn.
struct Item {
  FERRY_DEVICE Item(const Product& p, Word index) {
    const Word rest = index / Word(p.parts), tile = p.batches == 1 ? rest : rest / Word(p.batches);
    batch = int(rest - tile * p.batches), first_token = int(tile << p.tile_shift);
    tokens = lesser(1 << p.tile_shift, p.tokens - first_token);
    first_row = int(index - rest * p.parts) * p.part_rows;
    rows = lesser(p.part_rows, p.rows - first_row);
    fragments = agreed(int(Word(rows - 1) / p.fragment_rows + 1) << p.gated);
  }

  FERRY_DEVICE int row_of(const Product& p, int fragment) const { return (fragment >> p.gated) * p.fragment_rows; }
  FERRY_DEVICE int rows_of(const Product& p, int fragment) const {
    return lesser(p.fragment_rows, rows - row_of(p, fragment));
  }

  /// In lane i, the matrix of term i. A bad id reads the last.
  FERRY_DEVICE Word matrices(const Product& p) const {
    if (!p.ids) return batch;
    return lesser<Word>(p.ids[(first_token * p.batches + batch) * p.terms + lesser(lane(), p.terms - 1)],
                        p.matrices - 1);
  }

  int batch, first_token, tokens, first_row, rows, fragments;
};

/// A slot's place among the columns.
struct Spot {
  FERRY_DEVICE void advance(int pieces) {
    if (++piece == pieces) piece = 0, ++term;
  }
  FERRY_DEVICE int column(const Product& p) const {
    return term * p.columns + (piece * (kSlotBytes / 2) << p.width_shift);
  }
  FERRY_DEVICE int bytes(const Product& p) const {
    return lesser((2 * p.columns >> p.width_shift) - piece * kSlotBytes, kSlotBytes);
  }
  int term = 0, piece = 0;
};

/// The slots whose x is in shared memory together.
struct Chunk {
  FERRY_DEVICE explicit Chunk(const Product& p) { next(p); }

  FERRY_DEVICE void next(const Product& p) {
    first = end;
    slots = agreed(lesser(p.chunk_slots, p.terms * p.pieces - done));
    done += slots;
    end.term = done == p.terms * p.pieces ? p.terms : int(Word(done) / p.pieces),
    end.piece = agreed(done - end.term * p.pieces);
  }
  FERRY_DEVICE bool opens() const { return done == slots; }

  Spot first, end;
  int slots = 0, done = 0;
};

/// Where one row of a fragment lies, in the first matrix.
struct RowPlace {
  RowPlace() = default;
  FERRY_DEVICE RowPlace(const Product& p, Word row, bool second)
      : values((second ? p.values[1] : p.values[0]) + std::uint64_t{row} * p.row_stride),
        scales((second ? p.scales[1] : p.scales[0]) + std::uint64_t{row >> p.scale_row_shift} * p.scale_row_stride) {}

  FERRY_DEVICE const std::byte* slice_scales(const Product& p, Word matrix, int slice) const {
    return scales + matrix * p.scale_matrix_stride + (slice >> p.scale_slice_shift << (1 + p.width_shift));
  }

  const std::byte *values, *scales;
};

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

}  // namespace ferry::resident
