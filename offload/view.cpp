#include <ferry/view.hpp>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "offload/text.hpp"

namespace ferry {
namespace {

constexpr Index kMaxElements = Index{1} << 59;

Index checked_product(Index a, Index b, const Shape& extents) {
  if (a < 0 || b < 0) fail("view: extents and strides must not be negative, but the shape is {}", describe(extents));
  if (b != 0 && a > kMaxElements / b) fail("view: an array of shape {} is too large", describe(extents));
  return a * b;
}

Shape row_major(const Shape& extents) {
  Shape strides = extents;
  Index stride = 1;
  for (int d = extents.rank() - 1; d >= 0; --d) {
    strides[d] = stride;
    stride = checked_product(stride, extents[d], extents);
  }
  return strides;
}

// In integers, since the views of a workspace query have null addresses.
template <class Void>
Void* advance(Void* data, Index bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<Void*>(reinterpret_cast<std::uintptr_t>(data) + bytes);
}

void check_dimension(const char* what, int dimension, const Shape& extents) {
  if (dimension < 0 || dimension >= extents.rank())
    fail("{}: a view of shape {} has no dimension {}", what, describe(extents), dimension);
}

}  // namespace

std::string_view name_of(Type type) {
  constexpr std::string_view kNames[] = {
      "f32",     "bf16",    "f16",     "e4m3",   "e4m3_fnuz", "e2m1x2",  "e8m0",  "i32",    "i64",    "f64",
      "unknown", "boolean", "q4_0",    "q4_1",   "q5_0",      "q5_1",    "q8_0",  "q2_k",   "q3_k",   "q4_k",
      "q5_k",    "q6_k",    "iq2_xxs", "iq2_xs", "iq2_s",     "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs", "mxfp4_gguf"};
  return std::size_t(type) < std::size(kNames) ? kNames[std::size_t(type)] : "unknown";
}

Shape::Shape(std::span<const Index> sizes) : rank_(int(sizes.size())) {
  if (sizes.size() > kMaxRank) fail("view: {} has more than {} dimensions", describe(sizes), kMaxRank);
  std::copy(sizes.begin(), sizes.end(), sizes_.begin());
}

template <class Void>
BasicView<Void>::BasicView(Void* data, Type type, Shape extents) : BasicView(data, type, extents, row_major(extents)) {}

template <class Void>
BasicView<Void>::BasicView(Void* data, Type type, Shape extents, Shape strides)
    : data_(data), type_(type), extents_(extents), strides_(strides) {
  if (extents.rank() == 0) fail("view: an array needs at least one dimension");
  if (extents.rank() != strides.rank())
    fail("view: the extents {} and the strides {} differ in number", describe(extents), describe(strides));
  Index elements = 1, reach = 0;
  for (int d = 0; d < extents.rank(); ++d) {
    elements = checked_product(elements, extents[d], extents);
    reach = checked_product(reach + checked_product(extents[d], strides[d], extents), 1, extents);
  }
}

template <class Void>
Index BasicView<Void>::size() const {
  Index elements = rank() > 0 ? 1 : 0;
  for (const Index extent : extents_) elements *= extent;
  return elements;
}

template <class Void>
Index BasicView<Void>::bytes() const {
  if (size() == 0) return 0;
  Index last = 0;
  for (int d = 0; d < rank(); ++d) last += (extent(d) - 1) * stride(d);
  return (last + 1) * size_of(type_);
}

template <class Void>
bool BasicView<Void>::contiguous() const {
  if (size() == 0) return true;
  Index expected = 1;
  for (int d = rank() - 1; d >= 0; expected *= extent(d--))
    if (extent(d) > 1 && stride(d) != expected) return false;
  return true;
}

template <class Void>
BasicView<Void> BasicView<Void>::slice(int dimension, Index first, Index count) const {
  check_dimension("slice", dimension, extents_);
  if (first < 0 || count < 0 || count > extent(dimension) - first)
    fail("slice: {} entries from {} do not fit dimension {} of {}", count, first, dimension, describe(extents_));
  BasicView part = *this;
  part.data_ = advance(data_, first * stride(dimension) * size_of(type_));
  part.extents_[dimension] = count;
  return part;
}

template <class Void>
BasicView<Void> BasicView<Void>::operator[](Index index) const {
  return {slice(0, index, 1).data_, type_, Shape{std::span{extents_.begin() + 1, extents_.end()}},
          Shape{std::span{strides_.begin() + 1, strides_.end()}}};
}

template <class Void>
BasicView<Void> BasicView<Void>::transpose(int a, int b) const {
  check_dimension("transpose", a, extents_);
  check_dimension("transpose", b, extents_);
  BasicView swapped = *this;
  std::swap(swapped.extents_[a], swapped.extents_[b]);
  std::swap(swapped.strides_[a], swapped.strides_[b]);
  return swapped;
}

template <class Void>
BasicView<Void> BasicView<Void>::reshape(Shape extents) const {
  const BasicView reshaped{data_, type_, extents};
  if (!contiguous()) fail("reshape: the view of shape {} is not contiguous", describe(extents_));
  if (reshaped.size() != size()) fail("reshape: {} and {} differ in size", describe(extents_), describe(extents));
  return reshaped;
}

template class BasicView<void>;
template class BasicView<const void>;

}  // namespace ferry
