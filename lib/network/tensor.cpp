#include "lib/network/tensor.hpp"

#include <numeric>

#include "offload/integers.hpp"
#include "offload/text.hpp"

namespace ferry::network {

Tensor Tensor::whole(int storage, Type type, const Shape& shape) {
  checked_size(shape);
  Tensor t{storage, type, shape, shape};
  Index stride = 1;
  for (int d = t.rank() - 1; d >= 0; --d) t.strides[d] = stride, stride *= greater<Index>(shape[d], 1);
  return t;
}

bool Tensor::operator==(const Tensor& other) const {
  bool same = storage == other.storage && shape == other.shape && offset == other.offset;
  for (int d = 0; same && d < rank(); ++d) same = shape[d] == 1 || strides[d] == other.strides[d];
  return same;
}

bool Tensor::contiguous() const {
  Tensor packed = whole(storage, type, shape);
  return packed.offset = offset, packed == *this;
}

Tensor Tensor::permuted(std::span<const int> order) const {
  Tensor t = *this;
  for (int d = 0; d < rank(); ++d) t.shape[d] = shape[order[d]], t.strides[d] = strides[order[d]];
  return t;
}

Tensor Tensor::transposed(int a, int b) const {
  Tensor t = *this;
  std::swap(t.shape[a], t.shape[b]), std::swap(t.strides[a], t.strides[b]);
  return t;
}

Tensor Tensor::moved(int from, int to) const {
  Tensor t = *this;
  for (const int step = from < to ? 1 : -1; from != to; from += step) t = t.transposed(from, from + step);
  return t;
}

Tensor Tensor::sliced(int d, Index first, Index count, Index step) const {
  if (count > 0 && (first < 0 || first >= shape[d] || (count - 1) > (shape[d] - 1 - first) / step))
    fail("{} entries from {} on do not fit dimension {} of {}", count, first, d, describe(shape));
  Tensor t = *this;
  t.shape[d] = count, t.offset += count > 0 ? first * strides[d] : 0, t.strides[d] *= count > 1 ? step : 1;
  return t;
}

Tensor Tensor::entry(int d, Index index) const {
  return {storage, type, spliced(shape, d, 1, {}), spliced(strides, d, 1, {}), sliced(d, index, 1).offset};
}

Tensor Tensor::unsqueezed(int d, int count) const {
  return {storage, type, spliced(shape, d, 0, repeated(count, 1)), spliced(strides, d, 0, repeated(count, 0)), offset};
}

Tensor Tensor::split(int d, Index outer) const {
  if (outer <= 0 || outer > kMostElements || shape[d] % outer != 0)
    fail("dimension {} of {} does not split into {}", d, describe(shape), outer);
  const Index inner = shape[d] / outer;
  return {storage, type, spliced(shape, d, 1, {outer, inner}), spliced(strides, d, 1, {inner * strides[d], strides[d]}),
          offset};
}

Tensor Tensor::broadcast(const Shape& to) const {
  checked_size(to);
  const auto spread = broadcast_strides(shape, strides, to);
  if (!spread) fail("the shape {} does not broadcast to {}", describe(shape), describe(to));
  return {storage, type, to, *spread, offset};
}

Tensor Tensor::distinct() const {
  Tensor t = *this;
  for (int d = 0; d < rank(); ++d)
    if (strides[d] == 0 && shape[d] > 1) t.shape[d] = 1;
  return t;
}

std::optional<Tensor> Tensor::reshaped(const Shape& to) const { return relocate(whole(storage, type, to), *this); }

Shape common_shape(const Shape& a, const Shape& b) {
  const int rank = greater(a.rank(), b.rank());
  Shape result = joined(repeated(rank - a.rank(), 1), a);
  for (int d = 0; d < b.rank(); ++d) {
    Index& extent = result[rank - b.rank() + d];
    if (extent != 1 && b[d] != 1 && extent != b[d])
      fail("the shapes {} and {} do not broadcast", describe(a), describe(b));
    if (extent == 1) extent = b[d];
  }
  return result;
}

// The target's dimensions are merged into runs of one stride. Each dimension of the view must stay within one.
std::optional<Tensor> relocate(const Tensor& view, const Tensor& target) {
  Tensor result{target.storage, target.type, view.shape, repeated(view.rank(), 0), target.offset};
  if (view.size() == 0) return result;
  for (Index d = target.rank() - 1, unit = 1; d >= 0;) {
    Index extent = 1, stride = 0;
    for (; d >= 0 && (extent == 1 || target.shape[int(d)] == 1 || target.strides[int(d)] == stride * extent); --d) {
      if (extent == 1) stride = target.strides[int(d)];
      extent *= target.shape[int(d)];
    }
    Index reach = view.offset / unit % extent;
    result.offset += reach * stride;
    for (int v = 0; v < view.rank(); ++v) {
      const Index step = view.strides[v] / unit;
      if (view.shape[v] == 1 || step == 0 || step >= extent) continue;
      if (view.strides[v] % unit != 0) return std::nullopt;
      reach += step * (view.shape[v] - 1), result.strides[v] = step * stride;
    }
    if (reach >= extent) return std::nullopt;
    unit *= extent;
  }
  return result;
}

}  // namespace ferry::network
