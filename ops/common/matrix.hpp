#pragma once

#include <ferry/formats.hpp>

#include <cstddef>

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

/// Checks `weights` against the shape [rows, columns] or [count, rows, columns], in which extents may be kAny.
Matrix check_matrix(Call& call, std::string_view name, const Weights& weights, Shape shape);

}  // namespace ferry
