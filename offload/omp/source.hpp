// How a team reads a matrix from global memory.
#pragma once

#include <ferry/view.hpp>

#include <cstddef>

namespace ferry::team {

/// Of a matrix [rows, depth].
enum class Walk : std::int32_t {
  runs,    ///< 16 bytes of a row at once. Rows are runs that start and end on such boundaries.
  along,   ///< An element at a time, with neighbouring lanes along a row.
  across,  ///< Likewise, with neighbouring lanes in neighbouring rows.
  pairs,   ///< As `across`, two rows of 16-bit values at once. Columns start and end on 4-byte boundaries.
};

/// The two walks that serve most arrays of a type: where rows are runs, and where columns are.
constexpr Walk usual_along(std::size_t element_bytes) { return element_bytes == 2 ? Walk::runs : Walk::along; }
constexpr Walk usual_across(std::size_t element_bytes) { return element_bytes == 2 ? Walk::pairs : Walk::across; }

/// Strides are in bytes.
struct Source {
  /// Whether the strides of matrices [batch, rows, depth] fit.
  static bool holds(const ConstView& view) { return bytes(view, 1) <= UINT32_MAX && bytes(view, 2) <= UINT32_MAX; }

  static Source of(const ConstView& view) {
    const Index size = size_of(view.type());
    const auto whole = [&](int d, Index unit) {
      const auto bits = std::uintptr_t(view.data()) | bytes(view, 0) | bytes(view, 3 - d) | view.extent(d) * size;
      return view.stride(d) == 1 && bits % unit == 0;
    };
    const bool along = view.extent(1) == 1 || (view.extent(2) > 1 && view.stride(2) <= view.stride(1));
    const Walk walk = whole(2, 16)               ? Walk::runs
                      : along                    ? Walk::along
                      : size == 2 && whole(1, 4) ? Walk::pairs
                                                 : Walk::across;
    return {static_cast<const std::byte*>(view.data()), bytes(view, 0), std::uint32_t(bytes(view, 1)),
            std::uint32_t(bytes(view, 2)), walk};
  }
  static Index bytes(const ConstView& view, int d) {
    return view.extent(d) > 1 ? view.stride(d) * size_of(view.type()) : 0;
  }

  constexpr const std::byte* at(Index batch, Index row, Index column) const {
    return data + (batch * batch_stride + row * row_stride + column * column_stride);
  }

  const std::byte* data;
  Index batch_stride;
  std::uint32_t row_stride, column_stride;
  Walk walk;
};

}  // namespace ferry::team
