#include "lib/network/operators/site.hpp"

namespace ferry::network {
namespace {

Tensor lower_gather(Site& s) {
  const Tensor &x = s[0], &indices = s[1];
  const int axis = axis_of(s.integer("axis", 0), x.rank());
  const Shape shape = spliced(x.shape, axis, 1, indices.shape);
  if (indices.size() == 1 && s.b.is_constant(indices)) {
    const Index index = s.b.values<Index>(indices)[0], place = place_of(index, x.shape[axis]);
    if (place == x.shape[axis])
      fail("the index {} is out of range for dimension {} of {}", index, axis, describe(x.shape));
    return s.b.reshape(x.sliced(axis, place, 1), shape);
  }
  return s.b.reshape(
      s.b.gather(x, axis, s.b.reshape(indices, spliced(repeated(x.rank(), 1), axis, 1, {indices.size()}))), shape);
}

int axis_of_elements(Site& s) {
  if (s[1].rank() != s[0].rank())
    fail("its indices have the shape {}; expected the rank of {}", describe(s[1].shape), describe(s[0].shape));
  return axis_of(s.integer("axis", 0), s[0].rank());
}

Tensor lower_gather_elements(Site& s) {
  const int axis = axis_of_elements(s);
  Tensor x = s[0];
  for (int d = 0; d < x.rank(); ++d)
    if (d != axis) x = x.sliced(d, 0, s[1].shape[d]);
  return s.b.gather(x, axis, s[1]);
}

// The last dimension of the indices has subscripts of the dimensions from `first` on. Gives each as one number, which
// is out of range if any of its subscripts is.
Tensor flat_indices(Site& s, int first) {
  using enum Binary;
  const Tensor &x = s[0], indices = s[1].type == Type::i32 ? s.b.cast(s[1], Type::i64) : s[1];
  if (first >= indices.rank() || indices.type != Type::i64 || indices.last() < 1 || indices.last() > x.rank() - first)
    fail("indices of {} and the shape {} do not suit the shape {}", name_of(indices.type), describe(indices.shape),
         describe(x.shape));
  const auto subscript = [&](Index j) { return indices.entry(indices.rank() - 1, j); };
  if (indices.last() == 1) return subscript(0);
  Tensor flat = s.b.scalar(Type::i64, 0);
  const Term so_far = Term::of(0), place = Term::of(1), zero = Term::number(0);
  for (int j = 0; j < indices.last(); ++j) {
    const Term extent = Term::number(double(x.shape[first + j]));
    const Tensor from_zero = s.b.map({so_far, zero, less, so_far, extent, add, so_far, Term::select}, {subscript(j)});
    flat = s.b.map({so_far, place, minimum, zero, less, place, extent, greater_equal, logical_or,
                    Term::number(-2.0 * kMostElements), so_far, extent, multiply, place, add, Term::select},
                   {flat, from_zero});
  }
  return flat;
}

Tensor lower_gather_nd(Site& s) {
  const Tensor& x = s[0];
  const int batch = axis_of(s.integer("batch_dims", 0), x.rank());
  const Tensor flat = flat_indices(s, batch);
  if (part_of(flat.shape, 0, batch) != part_of(x.shape, 0, batch)) fail("its batch dimensions differ");
  const int end = batch + int(s[1].last());
  const Shape rest = part_of(x.shape, end, x.rank());
  const Tensor table = s.b.reshape(
      x, {checked_size(part_of(x.shape, 0, batch)), checked_size(part_of(x.shape, batch, end)), checked_size(rest)});
  return s.b.reshape(s.b.gather(table, 1, s.b.matrix(flat, batch).unsqueezed(2)), joined(flat.shape, rest));
}

Tensor scatter(Site& s, const Tensor& x, int axis, const Tensor& indices, const Tensor& terms) {
  if (terms.shape != indices.shape)
    fail("its updates have the shape {}; expected {}", describe(terms.shape), describe(indices.shape));
  if (terms.size() == 0) return x;
  if (x.size() == 0) fail("an index is out of range");
  const std::string how = s.text("reduction", "none");
  const Joining joining = how == "add"   ? Joining::add
                          : how == "mul" ? Joining::multiply
                          : how == "max" ? Joining::maximum
                          : how == "min" ? Joining::minimum
                                         : Joining::replace;
  const int last = x.rank() - 1;
  const std::vector in{x.transposed(axis, last), terms.transposed(axis, last),
                       s.b.sort(indices.transposed(axis, last), x.shape[axis])};
  const Tensor out = s.b.result(x.type, x.shape, in);
  s.b.emit({op::Scatter{joining}, in, {out.transposed(axis, last)}});
  return out;
}

// The indices may cover only a corner of the other dimensions.
Tensor lower_scatter_elements(Site& s) {
  const int axis = axis_of_elements(s);
  std::vector corners{s[0]};
  for (int d = 0; d < s[0].rank(); ++d)
    corners.push_back(d == axis ? corners[d] : corners[d].sliced(d, 0, s[1].shape[d]));
  Tensor out = scatter(s, corners.back(), axis, s[1], s.alike(2));
  for (int d = s[0].rank() - 1; d >= 0; --d)
    out = s.b.concatenate({out, corners[d].sliced(d, out.shape[d], s[0].shape[d] - out.shape[d])}, d);
  return out;
}

Tensor lower_scatter_nd(Site& s) {
  const Tensor flat = flat_indices(s, 0), table = s.b.matrix(s[0], int(s[1].last()));
  const Shape shape{flat.size(), table.last()};
  return s.b.reshape(
      scatter(s, table, 0, s.b.reshape(flat, {shape[0], 1}).broadcast(shape), s.b.reshape(s.alike(2), shape)),
      s[0].shape);
}

Tensor lower_one_hot(Site& s) {
  const int axis = axis_of(s.integer("axis", -1), s[0].rank() + 1);
  const Index depth = checked_size({converted<Index>(s.b.values<double>(s.single(1))[0])});
  const Tensor places = s.b.count(depth).unsqueezed(1, s[0].rank() - axis), values = s.b.reshape(s[2], {2});
  const Term index = Term::of(0), place = Term::of(1);
  const Tensor hot = s.b.map({index, place, Binary::equal, index, place, Term::number(double(depth)), Binary::subtract,
                              Binary::equal, Binary::logical_or},
                             {s.b.cast(s[0], Type::i64).unsqueezed(axis), places}, Type::boolean);
  return s.b.where(hot, values.entry(0, 1), values.entry(0, 0));
}

}  // namespace

std::span<const Operator> indexing_operators() {
  static constexpr Operator kOperators[] = {
      {"Gather", lower_gather, 2, 1, "axis"},
      {"GatherElements", lower_gather_elements, 2, 1, "axis"},
      {"GatherND", lower_gather_nd, 2, 1, "batch_dims"},
      {"OneHot", lower_one_hot, 3, 1, "axis", 0b10},
      {"ScatterElements", lower_scatter_elements, 3, 1, "axis reduction=none|add|mul|max|min"},
      {"ScatterND", lower_scatter_nd, 3, 1, "reduction=none|add|mul|max|min"},
  };
  return kOperators;
}

}  // namespace ferry::network
