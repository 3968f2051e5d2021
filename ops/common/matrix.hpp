#pragma once

#include <ferry/formats.hpp>

#include <cstddef>

#include "offload/alignment.hpp"

namespace ferry {

class Call;

/// Checked `Weights` as kernels take them. Strides are in bytes.
struct Matrix {
  Type type;
  Index count, rows, columns;
  const std::byte* values;
  Index matrix_stride, row_stride;
  const std::byte* scales;  // null if wide
  Index scale_matrix_stride, scale_row_stride;
  Block block;
  bool aligned;  // every row of values starts on a 16-byte boundary
};

/// Between wide weights and the b of a product, [count, columns, rows].
inline ConstView columns_of(const Matrix& w) {
  const Index size = size_of(w.type);
  return {w.values, w.type, {w.count, w.columns, w.rows}, {w.matrix_stride / size, 1, w.row_stride / size}};
}
inline Matrix matrix_of(const ConstView& b) {
  const Index size = size_of(b.type());
  return {b.type(),
          b.extent(0),
          b.extent(2),
          b.extent(1),
          static_cast<const std::byte*>(b.data()),
          b.stride(0) * size,
          b.stride(2) * size,
          nullptr,
          0,
          0,
          {1, 16},
          rows_aligned(b.transpose(1, 2))};
}

/// Checks `weights` against the shape [rows, columns] or [count, rows, columns], in which extents may be kAny.
Matrix check_matrix(Call& call, std::string_view name, const Weights& weights, Shape shape);
/// Checks a table of embeddings, and gives its width.
Index check_table(Call& call, const ConstView& table);

}  // namespace ferry
