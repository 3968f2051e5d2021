#pragma once

#include <ferry/error.hpp>
#include <ferry/types.hpp>

#include <array>
#include <initializer_list>
#include <span>
#include <type_traits>

namespace ferry {

/// Up to eight extents or strides, slowest dimension first. Throws Error if given more.
class FERRY_API Shape {
 public:
  static constexpr int kMaxRank = 8;

  Shape() = default;
  Shape(std::initializer_list<Index> sizes) : Shape(std::span{sizes.begin(), sizes.size()}) {}
  explicit Shape(std::span<const Index> sizes);

  int rank() const { return rank_; }
  Index operator[](int dimension) const { return sizes_[dimension]; }
  Index& operator[](int dimension) { return sizes_[dimension]; }
  const Index* begin() const { return sizes_.data(); }
  const Index* end() const { return sizes_.data() + rank_; }
  bool operator==(const Shape&) const = default;

 private:
  std::array<Index, kMaxRank> sizes_{};
  int rank_ = 0;
};

/// An array that someone else owns: an address, a type, extents, and strides counted in elements. A view never reads
/// the memory, so it may point to any device. Use the aliases `View` and `ConstView`.
///
/// Throws Error for a negative extent or stride, a size past 2^62 bytes, or a part that lies outside the whole.
template <class Void>
class FERRY_API BasicView {
 public:
  /// No array: what an optional argument defaults to.
  BasicView() = default;

  /// A row-major array without gaps.
  BasicView(Void* data, Type type, Shape extents);
  BasicView(Void* data, Type type, Shape extents, Shape strides);

  template <class T>
    requires std::is_convertible_v<T*, Void*>
  BasicView(T* data, Shape extents) : BasicView(data, type_of<T>(), extents) {}

  /// A View converts to a ConstView.
  template <class Other>
    requires(std::is_const_v<Void> && std::is_same_v<Other, void>)
  BasicView(const BasicView<Other>& other)
      : data_(other.data()), type_(other.type()), extents_(other.extents()), strides_(other.strides()) {}

  /// False for the default view alone. An array of no elements is still an array.
  explicit operator bool() const { return extents_.rank() > 0; }

  Void* data() const { return data_; }
  Type type() const { return type_; }
  int rank() const { return extents_.rank(); }
  const Shape& extents() const { return extents_; }
  const Shape& strides() const { return strides_; }
  Index extent(int dimension) const { return extents_[dimension]; }
  Index stride(int dimension) const { return strides_[dimension]; }

  /// The number of elements.
  Index size() const;
  /// Bytes from the start of the first element to the end of the last, gaps included.
  Index bytes() const;
  /// Whether it is row-major without gaps.
  bool contiguous() const;

  /// `count` entries of one dimension, from `first` on.
  BasicView slice(int dimension, Index first, Index count) const;
  /// Entry `index` of the first dimension: a view of one rank less.
  BasicView operator[](Index index) const;
  /// The same elements with two dimensions exchanged.
  BasicView transpose(int a, int b) const;
  /// The same elements of a contiguous view under other extents.
  BasicView reshape(Shape extents) const;

 private:
  Void* data_ = nullptr;
  Type type_ = Type::f32;
  Shape extents_, strides_;
};

extern template class BasicView<void>;
extern template class BasicView<const void>;

using View = BasicView<void>;
using ConstView = BasicView<const void>;

}  // namespace ferry
