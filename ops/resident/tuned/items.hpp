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

/// A lane's part of a slice: two loads of 64 bytes from a row in each strip. FP8 has one scale for the row; MXFP4 has
/// 8, of which the lane has those from `sum_column(0)` % 8 on.
struct Slice {
  Fragment values[2];
  Word scales[kStrips];
};

template <int kWidthShift>
FERRY_DEVICE Word load_scales(const std::byte* from) {
  return *reinterpret_cast<const std::conditional_t<kWidthShift == 2 && kStrips == 2, std::uint16_t, Word>*>(from);
}

}  // namespace ferry::resident
