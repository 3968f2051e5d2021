// Operators that make arrays or rearrange them. Most only change strides.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "lib/network/operators/site.hpp"

namespace ferry::network {
namespace {

Shape shape_from(const std::vector<Index>& extents) {
  if (extents.size() > Shape::kMaxRank)
    fail("an array would have {} dimensions; the limit is {}", extents.size(), Shape::kMaxRank);
  return Shape{extents};
}

Tensor literal_of(Site& s, std::string_view name) {
  if (!s.attribute(name).literal.values) fail("its attribute {} is not a tensor", name);
  return s.b.constant(s.attribute(name).literal);
}

Tensor lower_constant(Site& s) {
  if (s.node.attributes.size() != 1) fail("it has {} attributes; expected one", s.node.attributes.size());
  const auto& [name, a] = *s.node.attributes.begin();
  if (name == "value") return literal_of(s, name);
  const auto& numbers = a.numbers;
  const Tensor list = name.starts_with("value_int")
                          ? s.b.constant(a.integers)
                          : s.b.constant(Type::f32, std::ssize(numbers), [&](Index i) { return numbers[i]; });
  return name.ends_with('s') ? list : s.b.reshape(list, {});
}

Tensor lower_shape(Site& s) {
  const int rank = s[0].rank();
  const auto place = [&](Index axis) { return int(clamp_index(axis < 0 ? axis + rank : axis, 0, rank)); };
  const int first = place(s.integer("start", 0));
  return s.b.constant(part_of(s[0].shape, first, greater(first, place(s.integer("end", rank)))));
}

Tensor lower_range(Site& s) {
  const auto number = [&](int input) { return s.b.values<double>(s.single(input))[0]; };
  const double first = number(0), step = number(2), count = std::ceil((number(1) - first) / step);
  if (!std::isfinite(count)) fail("its range has no end");
  if (is_integral(s[0].type) && greater(std::abs(first), std::abs(number(1))) > 0x1p53)
    fail("its range goes past 2^53");
  return s.b.constant(s[0].type, greater<Index>(converted<Index>(count), 0),
                      [&](Index i) { return first + double(i) * step; });
}

Tensor lower_reshape(Site& s) {
  Shape shape = shape_from(s.b.values<Index>(s[1]));
  int free = -1;
  for (int d = 0; d < shape.rank(); ++d) {
    if (shape[d] == 0 && !s.integer("allowzero", 0)) shape[d] = s[0].shape[axis_of(d, s[0].rank())];
    if (shape[d] == -1 && free < 0) free = d, shape[d] = 1;
  }
  if (free >= 0) shape[free] = s[0].size() / greater<Index>(checked_size(shape), 1);
  return s.b.reshape(s[0], shape);
}

Tensor lower_squeeze(Site& s) {
  Tensor x = s[0];
  const unsigned axes = axes_of(s.integers("axes", 1), x.rank());
  for (int d = x.rank() - 1; d >= 0; --d) {
    if (axes >> d & 1 && x.shape[d] != 1) fail("dimension {} of {} is not 1", d, describe(s[0].shape));
    if (axes ? axes >> d & 1 : x.shape[d] == 1) x = x.entry(d, 0);
  }
  return x;
}

Tensor lower_unsqueeze(Site& s) {
  Tensor x = s[0];
  const std::vector<Index> listed = s.integers("axes", 1);
  const int rank = repeated(x.rank() + int(listed.size()), 1).rank();
  const unsigned axes = axes_of(listed, rank);
  for (int d = 0; d < rank; ++d)
    if (axes >> d & 1) x = x.unsqueezed(d);
  return x;
}

Tensor lower_transpose(Site& s) {
  const int rank = s[0].rank();
  const std::vector<Index> given = s.integers("perm");
  if (s.has("perm") && axes_of(given, rank) + 1 != 1U << rank)
    fail("{} does not permute {}", describe(given), describe(s[0].shape));
  std::vector<int> order(rank);
  for (int d = 0; d < rank; ++d) order[d] = given.empty() ? rank - 1 - d : axis_of(given[d], rank);
  return s[0].permuted(order);
}

Tensor lower_tile(Site& s) {
  Tensor x = s[0];
  const std::vector<Index> repeats = s.b.values<Index>(s[1]);
  if (std::ssize(repeats) != x.rank()) fail("it has {} repeats for the shape {}", repeats.size(), describe(x.shape));
  for (int d = x.rank() - 1; d >= 0; --d) {
    const Tensor copies = x.unsqueezed(d).broadcast(spliced(x.shape, d, 0, {repeats[d]}));
    x = s.b.reshape(copies, spliced(x.shape, d, 1, {repeats[d] * x.shape[d]}));
  }
  return x;
}

Tensor lower_concat(Site& s) {
  const int axis = axis_of(s.integer("axis"), s[0].rank());
  for (std::size_t i = 0; i < s.in.size(); ++i) s.alike(i);
  // One exporter writes circular padding so.
  if (s.in.size() == 3 && s[0].rank() == s[1].rank() && s[2].rank() == s[1].rank()) {
    const Index before = s[0].shape[axis], extent = s[1].shape[axis], after = s[2].shape[axis];
    const auto margin = [&](Index count) { return spliced(repeated(s[1].rank(), 0), axis, 1, {count}); };
    if (greater(before, after) <= extent && s[0] == s[1].sliced(axis, extent - before, before) &&
        s[2] == s[1].sliced(axis, 0, after))
      return s.b.pad({s[1], margin(before), margin(after), Padding::circular});
  }
  return s.b.concatenate(s.in, axis);
}

Tensor lower_split(Site& s) {
  const int axis = axis_of(s.integer("axis", 0), s[0].rank());
  const Index extent = s[0].shape[axis], count = std::ssize(s.node.outputs);
  const std::vector<Index> sizes = s.integers("split", 1);
  if (sizes.empty() ? s.integer("num_outputs", count) != count : std::ssize(sizes) != count)
    fail("its parts and its {} outputs differ in number", count);
  Index first = 0;
  for (Index i = 0; i < count; ++i) {
    const Index size = sizes.empty() ? lesser(ceil_div(extent, count), extent - first) : checked_size({sizes[i]});
    s.more.push_back(s[0].sliced(axis, first, size)), first += size;
  }
  if (first != extent) fail("its parts have {} entries; expected {}", first, extent);
  const Tensor front = s.more.front();
  return s.more.erase(s.more.begin()), front;
}

// Those given, or else the first `count`.
std::vector<Index> axes_or_first(Site& s, std::size_t input, std::size_t count) {
  std::vector<Index> axes = s.integers("axes", input);
  if (axes.empty()) axes.resize(count), std::iota(axes.begin(), axes.end(), 0);
  axes_of(axes, s[0].rank());
  return axes;
}

Tensor lower_slice(Site& s) {
  Tensor x = s[0];
  const std::vector<Index> starts = s.integers("starts", 1), ends = s.integers("ends", 2),
                           axes = axes_or_first(s, 3, starts.size());
  const std::vector<Index> steps = s.has(4) ? s.b.values<Index>(s[4]) : std::vector<Index>(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail("its lists differ in length");
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const int d = axis_of(axes[i], x.rank());
    const Index n = x.shape[d], step = clamp_index(steps[i], -kMostElements, kMostElements), back = step < 0;
    if (step == 0) fail("it has a step of 0");
    const auto place = [&](Index at, Index least) { return lesser(greater(at < 0 ? at + n : at, least), n - back); };
    const Index first = place(starts[i], 0), end = place(ends[i], -back);
    const Index count = ceil_div(greater<Index>(back ? first - end : end - first, 0), std::abs(step));
    x = back && count > 1 ? s.b.pick(x, d, count, [&](Index j) { return double(first + j * step); })
                          : x.sliced(d, first, count, std::abs(step));
  }
  return x;
}

Tensor lower_pad(Site& s) {
  const std::string mode = s.text("mode", "constant");
  Builder::Padded p{s[0], repeated(s[0].rank(), 0), repeated(s[0].rank(), 0),
                    mode == "reflect" ? Padding::reflect
                    : mode == "wrap"  ? Padding::circular
                    : mode == "edge"  ? Padding::replicate
                                      : Padding::zeros};
  const std::vector<Index> pads = s.integers("pads", 1), axes = axes_or_first(s, 3, s[0].rank());
  if (pads.size() != 2 * axes.size()) fail("it has {} pads; expected {}", pads.size(), 2 * axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int d = axis_of(axes[i], s[0].rank());
    const auto pad = [&](std::size_t at) { return clamp_index(pads[at], -2 * kMostElements, 2 * kMostElements); };
    const Index before = pad(i), after = pad(i + axes.size()), n = p.inner.shape[d],
                total = checked_size({before + n + after});
    const Index first = clamp_index(-before, 0, n), kept = clamp_index(n + after, first, n) - first;
    p.inner = p.inner.sliced(d, first, kept);
    p.before[d] = clamp_index(before, 0, total), p.after[d] = total - kept - p.before[d];
  }
  return s.b.pad(p, s.has(2) ? s.single(2) : s.b.scalar(s[0].type, s.number("value", 0)));
}

Tensor lower_blocks(Site& s) {
  if (s[0].rank() != 4) fail("its input has the shape {}; expected 4 dimensions", describe(s[0].shape));
  const Index block = s.integer("blocksize"), area = checked_size({block, block});
  const bool channels_first = s.text("mode", "DCR") == "CRD";
  if (s.node.op == "SpaceToDepth") {
    const Tensor x = s[0].split(3, s[0].split(3, block).last()).split(2, s[0].split(2, block).shape[3]);
    const Tensor turned = x.permuted(channels_first ? std::array{0, 1, 3, 5, 2, 4} : std::array{0, 3, 5, 1, 2, 4});
    return s.b.reshape(turned, {x.shape[0], checked_size({x.shape[1], area}), x.shape[2], x.shape[4]});
  }
  const Index channels = s[0].split(1, area).shape[2];
  const Tensor x = channels_first ? s[0].split(1, channels).split(2, block).permuted(std::array{0, 1, 4, 2, 5, 3})
                                  : s[0].split(1, block).split(2, block).permuted(std::array{0, 3, 4, 1, 5, 2});
  return s.b.reshape(x, {x.shape[0], channels, checked_size({x.shape[2], block}), checked_size({x.shape[4], block})});
}

Tensor lower_trilu(Site& s) {
  const Tensor& x = s[0];
  const Index rows = x.shape[axis_of(-2, x.rank())], diagonal = s.has(1) ? s.b.values<Index>(s.single(1))[0] : 0;
  const Tensor columns = s.b.count(x.last());
  const Tensor limits =
      s.b.constant(Type::i64, rows, [&](Index i) { return double(i) + double(diagonal); }).unsqueezed(1);
  return s.b.where(s.b.apply(s.integer("upper", 1) ? Binary::greater_equal : Binary::less_equal, columns, limits), x,
                   s.b.scalar(x.type, 0));
}

}  // namespace

std::span<const Operator> shape_operators() {
  static constexpr Operator kOperators[] = {
      {"Constant", lower_constant, 0, 1, "value value_float value_floats value_int value_ints"},
      {"ConstantOfShape",
       [](Site& s) {
         return (s.has("value") ? s.b.reshape(literal_of(s, "value"), {}) : s.b.scalar(Type::f32, 0))
             .broadcast(shape_from(s.b.values<Index>(s[0])));
       },
       1, 1, "value", 0b1},
      {"Shape", lower_shape, 1, 1, "start end"},
      {"Size", [](Site& s) { return s.b.scalar(Type::i64, double(s[0].size())); }},
      {"Range", lower_range, 3, 1, "stash_type", 0b111},
      {"Reshape", lower_reshape, 2, 1, "allowzero", 0b10},
      {"Flatten",
       [](Site& s) {
         return s.b.matrix(
             s[0], s.integer("axis", 1) == s[0].rank() ? s[0].rank() : axis_of(s.integer("axis", 1), s[0].rank()));
       },
       1, 1, "axis"},
      {"Squeeze", lower_squeeze, 2, 1, "axes", 0b10},
      {"Unsqueeze", lower_unsqueeze, 2, 1, "axes", 0b10},
      {"Transpose", lower_transpose, 1, 1, "perm"},
      {"Expand", [](Site& s) { return s[0].broadcast(common_shape(s[0].shape, shape_from(s.b.values<Index>(s[1])))); },
       2, 1, "", 0b10},
      {"Tile", lower_tile, 2, 1, "", 0b10},
      {"Concat", lower_concat, kManyPorts, 1, "axis"},
      {"Split", lower_split, 2, kManyPorts, "axis split num_outputs", 0b10},
      {"Slice", lower_slice, 5, 1, "starts ends axes", 0b11110},
      {"Pad", lower_pad, 4, 1, "mode=constant|reflect|edge|wrap pads value", 0b1010},
      {"DepthToSpace", lower_blocks, 1, 1, "blocksize mode=DCR|CRD"},
      {"SpaceToDepth", lower_blocks, 1, 1, "blocksize mode=DCR|CRD"},
      {"Trilu", lower_trilu, 2, 1, "upper", 0b10},
      {"If", nullptr, 1, kManyPorts, "then_branch else_branch", 0b1},
  };
  return kOperators;
}

}  // namespace ferry::network
