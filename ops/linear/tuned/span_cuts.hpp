// How the product on GGUF's blocks is cut up.
//
// A thread keeps to one span of 64 columns. A row takes whole groups of 16 threads, and the rest take the rows that
// follow. A slot is a band of whole rows; or one piece of a row that has more spans than there are threads.
#pragma once

#include "offload/numbers.hpp"
#include "ops/common/matrix.hpp"

namespace ferry::tuned::spans {

constexpr int kColumns = 64, kGroupLanes = 16, kMostSpans = 256;
/// The groups' sums that a workgroup keeps, and the words of the largest grid.
constexpr int kMostSums = 2048, kGridWords = 2048;

struct Cuts {
  /// Why a matrix of GGUF or f32 cannot be cut so, or null.
  static const char* objection(const Matrix& w) {
    if (w.count == 0 || w.columns == 0) return "the weights must not be empty";
    if (w.columns % kColumns != 0 || w.columns >= 1 << 23 || w.rows >= 1 << 30)
      return "the weights must have under 2^30 rows, of a multiple of 64 columns under 2^23";
    const Index row_bytes = elements_for(w.type, w.columns) * size_of(w.type);
    if ((w.rows > 1 && w.row_stride != row_bytes) ||
        (std::uintptr_t(w.values) | (w.count > 1 ? w.matrix_stride : 0) | w.rows * row_bytes) % 16 != 0)
      return "each matrix must have no gaps, and start and end on 16-byte boundaries";
    return nullptr;
  }

  /// For items of up to `rows` rows, and slots of about so many bytes.
  static Cuts of(const Matrix& w, int threads, Index rows, Index slot_bytes) {
    Cuts c{w.type, int(w.columns / kColumns)};
    c.four_bytes = std::uint32_t(elements_for(w.type, 4 * kColumns) * size_of(w.type));
    c.row_bytes = std::uint32_t(Index{c.spans} * c.four_bytes / 4);
    c.pieces = int(ceil_div(c.spans, kMostSpans));
    c.across = c.pieces > 1 ? int(round_up(ceil_div(c.spans, c.pieces), 4)) : c.spans;
    c.groups = int(ceil_div(c.across, kGroupLanes));
    c.abreast = c.pieces > 1 ? 1 : threads / kGroupLanes / c.groups;
    const Index steps = ceil_div(rows, c.abreast), most = greater<Index>(slot_bytes / c.abreast / c.row_bytes, 1);
    c.band_rows = c.pieces > 1 ? 1 : int(lesser(rows, c.abreast * ceil_div(steps, ceil_div(steps, most))));
    return c;
  }
  /// Of an item.
  static Index most_rows(const Matrix& w, bool gated) {
    return (kMostSums >> gated) / ceil_div(lesser<Index>(w.columns / kColumns, kMostSpans), kGroupLanes);
  }

  /// Where a piece starts in its row, and the size of its slot.
  constexpr std::uint32_t start(int piece) const { return piece * (across / 4) * four_bytes; }
  constexpr std::uint32_t bytes(int piece, int rows) const {
    return pieces > 1 ? lesser(start(1), row_bytes - start(piece)) : rows * row_bytes;
  }
  /// The most that is copied, from and to boundaries of 16 bytes.
  constexpr int slot_bytes() const { return int(bytes(0, band_rows) + 29) & ~15; }

  Type type;
  int spans, across, pieces;            // the first two of a row and of a piece
  int groups, abreast, band_rows;       // the first of a row, or 0 in a product of another kind
  std::uint32_t row_bytes, four_bytes;  // the latter of four spans
};

}  // namespace ferry::tuned::spans
