#include "ops/common/shapes.hpp"

#include <algorithm>

#include "offload/text.hpp"

namespace ferry {

Shape repeated(int rank, Index value) {
  if (rank > Shape::kMaxRank) fail("an array would have {} dimensions; the limit is {}", rank, Shape::kMaxRank);
  std::array<Index, Shape::kMaxRank> all{};
  all.fill(value);
  return Shape{std::span{all}.first(rank)};
}

Shape part_of(const Shape& shape, int first, int end) {
  return Shape{std::span{shape.begin() + first, shape.begin() + end}};
}

Shape joined(const Shape& a, const Shape& b) {
  std::array<Index, 2 * Shape::kMaxRank> all{};
  return Shape{std::span{all.begin(), std::ranges::copy(b, std::ranges::copy(a, all.begin()).out).out}};
}

Shape spliced(const Shape& shape, int first, int count, const Shape& entries) {
  return joined(joined(part_of(shape, 0, first), entries), part_of(shape, first + count, shape.rank()));
}

std::optional<Shape> broadcast_strides(const Shape& extents, const Shape& strides, const Shape& to) {
  const int missing = to.rank() - extents.rank();
  if (missing < 0) return std::nullopt;
  Shape result = repeated(to.rank(), 0);
  for (int d = 0; d < extents.rank(); ++d) {
    if (extents[d] == 1) continue;
    if (extents[d] != to[missing + d]) return std::nullopt;
    result[missing + d] = strides[d];
  }
  return result;
}

}  // namespace ferry
