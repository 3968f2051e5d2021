// An array in a plan: a strided view of a storage, which has no address yet. Its rank may be 0.
#pragma once

#include "lib/network/model.hpp"
#include "ops/common/shapes.hpp"

namespace ferry::network {

struct Tensor {
  /// Row-major, without gaps.
  static Tensor whole(int storage, Type type, const Shape& shape);

  explicit operator bool() const { return storage >= 0; }
  bool operator==(const Tensor& other) const;
  int rank() const { return shape.rank(); }
  Index size() const { return checked_size(shape); }
  Index last() const { return shape[rank() - 1]; }
  bool contiguous() const;
  bool has_runs() const { return rank() == 0 || last() <= 1 || strides[rank() - 1] == 1; }

  Tensor permuted(std::span<const int> order) const;
  Tensor transposed(int a, int b) const;
  /// With one dimension taken out, and put in at another place.
  Tensor moved(int from, int to) const;
  Tensor sliced(int dimension, Index first, Index count, Index step = 1) const;
  /// One entry of a dimension, which is dropped.
  Tensor entry(int dimension, Index index) const;
  /// With `count` dimensions of extent 1 before this one.
  Tensor unsqueezed(int dimension, int count = 1) const;
  Tensor split(int dimension, Index outer) const;
  /// Throws Error if it cannot be.
  Tensor broadcast(const Shape& to) const;
  /// Without the repeats of a broadcast.
  Tensor distinct() const;
  /// If that needs no copy. The sizes must agree.
  std::optional<Tensor> reshaped(const Shape& to) const;

  int storage = -1;
  Type type = Type::f32;
  Shape shape = {}, strides = {};
  Index offset = 0;
};

/// The shape to which both broadcast. Throws Error if there is none.
Shape common_shape(const Shape& a, const Shape& b);

/// Supposing that element i of `view`'s storage were element i of `target`, in row-major order: what `view` would then
/// be, if strides can say it.
std::optional<Tensor> relocate(const Tensor& view, const Tensor& target);

}  // namespace ferry::network
