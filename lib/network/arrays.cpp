// The builder's operations on arrays.
#include <algorithm>

#include "lib/network/builder.hpp"
#include "offload/text.hpp"

namespace ferry::network {
namespace {

void require_alike(const Tensor& a, const Tensor& b) {
  if (a.type != b.type) fail("its operands are {} and {}; expected one type", name_of(a.type), name_of(b.type));
}

void require_integers(const Tensor& indices) {
  if (indices.type != Type::i32 && indices.type != Type::i64)
    fail("its indices are {}; expected integers", name_of(indices.type));
}

}  // namespace

// Booleans alone are worked on in f32, so that they fuse with the comparisons that make them.
Tensor Builder::map(std::vector<Term> terms, std::vector<Tensor> inputs, std::optional<Type> type) {
  Shape shape;
  const Tensor* typed = inputs.data();
  for (const Tensor& t : inputs) {
    shape = common_shape(shape, t.shape);
    if (typed->type == Type::boolean) typed = &t;
    if (t.type != Type::boolean) require_alike(*typed, t);
  }
  const Type arithmetic = typed->type == Type::boolean ? Type::f32 : arithmetic_type(typed->type);
  std::vector<Tensor> read;
  for (Term& term : terms) {
    if (term.kind != Term::input) continue;
    const Tensor t = inputs[term.index].broadcast(shape);
    const auto place = std::ranges::find(read, t);
    const auto value = uniform(t);
    term = value ? Term::number(*value) : Term::of(int(place - read.begin()));
    if (!value && place == read.end()) read.push_back(t);
  }
  const Tensor out =
      result(type.value_or(typed->type), read.empty() && checked_size(shape) > 0 ? Shape{} : shape, read);
  emit({op::Map{std::move(terms), arithmetic}, read, {out}});
  return out.broadcast(shape);
}

Tensor Builder::apply(Unary operation, const Tensor& x) {
  const bool exact = operation <= Unary::relu || (operation >= Unary::negate && operation <= Unary::round) ||
                     operation >= Unary::is_nan;
  if (is_integral(x.type) && !exact) return cast(map({Term::of(0), operation}, {cast(x, Type::f64)}), x.type);
  return map({Term::of(0), operation}, {x}, operation >= Unary::is_nan ? Type::boolean : x.type);
}

Tensor Builder::apply(Binary operation, const Tensor& a, const Tensor& b) {
  require_alike(a, b);
  return map({Term::of(0), Term::of(1), operation}, {a, b}, operation >= Binary::equal ? Type::boolean : a.type);
}

Tensor Builder::where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  require_alike(a, b);
  if (condition.type != Type::boolean) fail("its condition is {}; expected boolean", name_of(condition.type));
  return map({Term::of(0), Term::of(1), Term::of(2), Term::select}, {condition, a, b});
}

void Builder::copy(const Tensor& from, const Tensor& to) {
  emit({op::Map{{Term::of(0)}, conversion_type(from.type, to.type)}, {from.broadcast(to.shape)}, {to}});
}

Tensor Builder::cast(const Tensor& x, Type type) {
  if (x.type == type) return x;
  const Tensor once = x.distinct(), out = result(type, once.shape, {once});
  copy(once, out);
  return out.broadcast(x.shape);
}

Tensor Builder::contiguous(const Tensor& x) {
  if (x.contiguous()) return x;
  const Tensor out = result(x.type, x.shape, {x});
  copy(x, out);
  return out;
}

Tensor Builder::reshape(const Tensor& x, const Shape& shape) {
  if (checked_size(shape) != x.size()) fail("the shape {} cannot become {}", describe(x.shape), describe(shape));
  const auto view = x.reshaped(shape);
  return view ? *view : contiguous(x).reshaped(shape).value();
}

Tensor Builder::matrix(const Tensor& x, int axis) {
  return reshape(x, {checked_size(part_of(x.shape, 0, axis)), checked_size(part_of(x.shape, axis, x.rank()))});
}

Tensor Builder::concatenate(const std::vector<Tensor>& parts, int axis) {
  Shape shape = spliced(parts[0].shape, axis, 1, {0});
  for (const Tensor& part : parts) {
    require_alike(parts[0], part);
    if (part.rank() != shape.rank() || spliced(part.shape, axis, 1, {shape[axis]}) != shape)
      fail("the shapes {} and {} differ in more than dimension {}", describe(parts[0].shape), describe(part.shape),
           axis);
    shape[axis] += part.shape[axis], checked_size(shape);
  }
  for (const Tensor& part : parts)
    if (part.shape == shape) return part;
  const Tensor out = result(parts[0].type, shape, parts);
  Index first = 0;
  for (const Tensor& part : parts) copy(part, out.sliced(axis, first, part.shape[axis])), first += part.shape[axis];
  return out;
}

Tensor Builder::gather(const Tensor& x, int axis, const Tensor& indices) {
  require_integers(indices);
  const Shape shape = spliced(x.shape, axis, 1, {indices.shape[axis]});
  const Tensor out = result(x.type, shape, {x, indices});
  emit({op::Gather{axis}, {x, indices.broadcast(shape)}, {out}});
  return out;
}

Tensor Builder::pick(const Tensor& x, int axis, Index count, const std::function<double(Index)>& index) {
  return gather(x, axis, constant(Type::i64, count, index).unsqueezed(1, x.rank() - axis - 1).unsqueezed(0, axis));
}

// A graph's layers scatter by the same indices, which are sorted once.
Tensor Builder::sort(const Tensor& indices, Index extent) {
  require_integers(indices);
  if (greater(extent, indices.last()) > INT32_MAX) fail("its axis has 2^31 entries or more");
  const Shape shape = spliced(indices.distinct().shape, indices.rank() - 1, 1, {indices.last()});
  const Tensor lines = matrix(indices.distinct().broadcast(shape), shape.rank() - 1);
  Tensor order;
  for (auto [known, end] = orders_.equal_range(lines.storage); known != end; ++known)
    if (std::get<0>(known->second) == lines && std::get<1>(known->second) == extent) order = std::get<2>(known->second);
  if (!order) {
    order = result(Type::i64, lines.shape, {lines});
    const Tensor spare = is_constant(order) ? blank_constant(Type::i64, lines.shape) : scratch(Type::i64, lines.shape);
    emit({op::Sort{extent}, {lines}, {order, spare}});
    orders_.insert({lines.storage, {lines, extent, order}});
  }
  return reshape(order, shape).broadcast(indices.shape);
}

Tensor Builder::reduce(Reduction reduction, const Tensor& x, unsigned axes) {
  Shape shape = x.shape;
  for (int d = 0; d < x.rank(); ++d)
    if (axes >> d & 1) shape[d] = 1;
  return compute(op::Reduce{reduction}, {x}, x.type, shape);
}

// Products are never folded: they can take long, and need their batches flattened first.
Tensor Builder::multiply(const Tensor& a, const Tensor& b) {
  require_alike(a, b);
  if (a.last() != b.shape[b.rank() - 2])
    fail("the shapes {} and {} cannot be multiplied", describe(a.shape), describe(b.shape));
  const Shape batch = common_shape(part_of(a.shape, 0, a.rank() - 2), part_of(b.shape, 0, b.rank() - 2));
  const Index m = a.shape[a.rank() - 2], k = a.last(), n = b.last();
  const Type type = is_integral(a.type) ? Type::f64 : a.type;
  if (k == 0) return scalar(a.type, 0).broadcast(joined(batch, {m, n}));
  const Tensor out = scratch(type, joined(batch, {m, n}));
  emit({op::Product{},
        {cast(a, type).broadcast(joined(batch, {m, k})), cast(b, type).broadcast(joined(batch, {k, n})), {}, {}},
        {out}});
  return cast(out, a.type);
}

Tensor Builder::pad(const Padded& padded, const Tensor& fill) {
  Tensor x = padded.inner;
  for (int d = 0; d < x.rank(); ++d) {
    const Index n = x.shape[d], before = padded.before[d], after = padded.after[d];
    if (before == 0 && after == 0) continue;
    if (padded.mode == Padding::zeros) {
      const auto margin = [&](Index count) {
        return (fill ? fill : scalar(x.type, 0)).broadcast(spliced(x.shape, d, 1, {count}));
      };
      x = concatenate({margin(before), x, margin(after)}, d);
    } else {
      if (n == 0) fail("an empty dimension has nothing to pad with");
      x = pick(x, d, before + n + after,
               [&](Index i) { return double(Slide{.before = before}.source(i, 0, n, padded.mode)); });
    }
  }
  if (x.storage == padded.inner.storage || (fill && uniform(fill) != 0)) return x;
  // Margins in other dimensions join those that are there.
  Padded all = padded;
  if (const Padded* earlier = padding_of(padded.inner); earlier && earlier->mode == padded.mode) {
    bool apart = true;
    for (int d = 0; d < x.rank(); ++d) {
      apart &= earlier->before[d] + earlier->after[d] == 0 || padded.before[d] + padded.after[d] == 0;
      all.before[d] += earlier->before[d], all.after[d] += earlier->after[d];
    }
    apart ? void(all.inner = earlier->inner) : void(all = padded);
  }
  paddings_[x.storage] = {x, all};
  return x;
}

const Builder::Padded* Builder::padding_of(const Tensor& t) const {
  const auto found = paddings_.find(t.storage);
  return found != paddings_.end() && found->second.first == t ? &found->second.second : nullptr;
}

}  // namespace ferry::network
