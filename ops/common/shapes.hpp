// Shapes and strides, changed a dimension at a time.
#pragma once

#include <ferry/view.hpp>

#include <optional>

namespace ferry {

/// `rank` times one value.
Shape repeated(int rank, Index value);
Shape part_of(const Shape& shape, int first, int end);
Shape joined(const Shape& a, const Shape& b);
/// With `entries` in place of the `count` from `first` on.
Shape spliced(const Shape& shape, int first, int count, const Shape& entries);

/// The strides that broadcast an array to `to` as NumPy does, if it can be.
std::optional<Shape> broadcast_strides(const Shape& extents, const Shape& strides, const Shape& to);

/// With one dimension as [outer, the rest].
template <class Void>
BasicView<Void> split(const BasicView<Void>& view, int dimension, Index outer) {
  const Index inner = outer == 0 ? 0 : view.extent(dimension) / outer, stride = view.stride(dimension);
  return {view.data(), view.type(), spliced(view.extents(), dimension, 1, {outer, inner}),
          spliced(view.strides(), dimension, 1, {stride * inner, stride})};
}

}  // namespace ferry
