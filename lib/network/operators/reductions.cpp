// Reductions, and the softmaxes and norms that rest on them.
#include "lib/network/operators/site.hpp"

namespace ferry::network {
namespace {

Tensor without_axes(Site& s, Tensor reduced, unsigned axes) {
  for (int d = reduced.rank() - 1; d >= 0 && !s.integer("keepdims", 1); --d)
    if (axes >> d & 1) reduced = reduced.entry(d, 0);
  return reduced;
}

template <Tensor (*kReduce)(Builder&, const Tensor&, unsigned)>
Tensor over_axes(Site& s) {
  const std::vector<Index> listed = s.integers("axes", 1);
  const unsigned axes =
      listed.empty() && !s.integer("noop_with_empty_axes", 0) ? axes_from(0) : axes_of(listed, s[0].rank());
  return without_axes(s, kReduce(s.b, s[0], axes), axes);
}

// A norm that is spelt out squares its rows first, which the reduction can do itself.
template <Reduction kReduction>
Tensor reduced(Builder& b, const Tensor& x, unsigned axes) {
  const Step* square = kReduction == Reduction::sum || kReduction == Reduction::mean ? b.maker<op::Map>(x) : nullptr;
  if (square && square->as<op::Map>()->is({Term::of(0), Term::of(0), Binary::multiply}) &&
      square->in[0].shape == x.shape && x.type != Type::bf16) {
    const Tensor sums = b.reduce(Reduction::sum_of_squares, Tensor{square->in[0]}, axes);
    const Index terms = x.size() / sums.size();
    return kReduction == Reduction::sum ? sums : b.apply(Binary::divide, sums, double(terms));
  }
  if (x.type != Type::boolean) return b.reduce(kReduction, x, axes);
  return b.apply(Binary::greater, b.reduce(kReduction, b.cast(x, Type::i32), axes), 0);
}

// x's largest entries, and what the logarithm of the sum of its exponentials exceeds them by. That is ln(1 + t), where
// t leaves out one largest entry.
std::pair<Tensor, Tensor> log_mass(Builder& b, const Tensor& x, unsigned axes) {
  using enum Binary;
  const Term v = Term::of(0), w = Term::of(1), zero = Term::number(0);
  const Tensor peak =
      b.map({v, Unary::abs, Term::number(kInfinity), less, v, zero, Term::select}, {b.reduce(Reduction::max, x, axes)});
  const auto sum = [&](std::vector<Term> terms) {
    return b.reduce(Reduction::sum, b.map(std::move(terms), {x, peak}), axes);
  };
  const Tensor others = sum({v, w, equal, zero, v, w, subtract, Unary::exp, Term::select});
  return {peak, b.map({w, Term::number(1), subtract, v, add, Unary::log1p}, {others, sum({v, w, equal})})};
}

Tensor log_sum_exp(Builder& b, const Tensor& x, unsigned axes) {
  const auto [peak, rest] = log_mass(b, b.cast(x, is_integral(x.type) ? Type::f64 : arithmetic_type(x.type)), axes);
  return b.cast(b.apply(Binary::add, peak, rest), x.type);
}

// Also finds a log-sum-exp that is spelt out.
Tensor lower_log(Site& s) {
  const Step* sum = s.b.maker<op::Reduce>(s[0]);
  const Step* terms =
      sum && sum->as<op::Reduce>()->reduction == Reduction::sum ? s.b.maker<op::Map>(sum->in[0]) : nullptr;
  if (!terms || !terms->as<op::Map>()->is({Term::of(0), Unary::exp}) || terms->in[0].shape != sum->in[0].shape)
    return s.b.apply(Unary::log, s[0]);
  unsigned axes = 0;
  for (int d = 0; d < sum->out[0].rank(); ++d) axes |= unsigned(sum->out[0].shape[d] == 1) << d;
  return s.b.reshape(log_sum_exp(s.b, Tensor{terms->in[0]}, axes), s[0].shape);
}

Tensor log_sum(Builder& b, const Tensor& x, unsigned axes) {
  return b.apply(Unary::log, b.reduce(Reduction::sum, x, axes));
}
Tensor l1_norm(Builder& b, const Tensor& x, unsigned axes) {
  return b.reduce(Reduction::sum, b.apply(Unary::abs, x), axes);
}
Tensor l2_norm(Builder& b, const Tensor& x, unsigned axes) {
  return b.apply(Unary::sqrt, b.reduce(Reduction::sum_of_squares, x, axes));
}

// A NaN counts as the extreme, as in NumPy and PyTorch.
template <Reduction kExtreme>
Tensor place_of_extreme(Site& s) {
  const Tensor& x = s[0];
  const int axis = axis_of(s.integer("axis", 0), x.rank());
  const Index extent = x.shape[axis];
  if (extent == 0) fail("its axis is empty");
  const bool last = s.integer("select_last_index", 0);
  const Tensor found =
      s.b.map({Term::of(0), Term::of(1), Binary::equal, Term::of(0), Unary::is_nan, Binary::logical_or},
              {x, s.b.reduce(kExtreme, x, 1U << axis)}, Type::boolean);
  const Tensor places = s.b.count(extent).unsqueezed(1, x.rank() - axis - 1);
  const Tensor marked = s.b.where(found, places, s.b.scalar(Type::i64, last ? 0 : double(extent)));
  return without_axes(s, s.b.reduce(last ? Reduction::max : Reduction::min, marked, 1U << axis), 1U << axis);
}

// In steps that double.
Tensor lower_cumulative_sum(Site& s) {
  Tensor x = s[0];
  const int axis = axis_of(s.b.values<Index>(s.single(1))[0], x.rank());
  const Index n = x.shape[axis];
  const bool back = s.integer("reverse", 0);
  const auto shifted = [&](Index by) {
    const Tensor zeros = s.b.scalar(x.type, 0).broadcast(spliced(x.shape, axis, 1, {by})),
                 kept = x.sliced(axis, back ? by : 0, n - by);
    return s.b.concatenate({back ? kept : zeros, back ? zeros : kept}, axis);
  };
  if (s.integer("exclusive", 0) && n > 0) x = shifted(1);
  for (Index by = 1; by < n; by *= 2) x = s.b.apply(Binary::add, x, shifted(by));
  return x;
}

// Before opset 13, the axis and all after it count as one.
Tensor lower_softmax(Site& s) {
  const Tensor& given = s.real(0);
  const bool old = s.model.opset < 13;
  const int axis = axis_of(s.integer("axis", old ? 1 : -1), given.rank()), last = given.rank() - 1;
  if (s.node.op == "LogSoftmax") {
    const Tensor wide = s.b.cast(given, arithmetic_type(given.type));
    const auto [peak, rest] = log_mass(s.b, wide, old ? axes_from(axis) : 1U << axis);
    return s.b.cast(s.b.apply(Binary::subtract, s.b.apply(Binary::subtract, wide, peak), rest), given.type);
  }
  const Tensor x = old ? given : given.moved(axis, last), rows = s.b.with_runs(s.b.matrix(x, old ? axis : last));
  const Tensor out = s.b.reshape(s.b.compute(op::Softmax{}, {rows}, x.type, rows.shape), x.shape);
  return old ? out : out.moved(last, axis);
}

double epsilon_of(Site& s) {
  const double eps = s.number("epsilon", 1e-5f);
  if (!(eps >= 0)) fail("its epsilon is {}", eps);
  return eps;
}

std::vector<Tensor> moments(Site& s, const Tensor& x, int axis) {
  const Shape shape = joined(part_of(x.shape, 0, axis), repeated(x.rank() - axis, 1));
  std::vector both{s.b.scratch(arithmetic_type(x.type), shape), s.b.scratch(arithmetic_type(x.type), shape)};
  s.b.emit({op::Moments{epsilon_of(s)}, {x}, both});
  return both;
}

// (x - mean) * scale * gain + bias, of which the mean and the bias are optional.
Tensor normed(Builder& b, const Tensor& x, const Tensor& mean, const Tensor& scale, const Tensor& gain,
              const Tensor& bias) {
  const Type real = arithmetic_type(x.type);
  Tensor y = b.cast(x, real);
  for (const auto& [operation, operand] :
       {std::pair{Binary::subtract, mean}, {Binary::multiply, scale}, {Binary::multiply, gain}, {Binary::add, bias}})
    if (operand) y = b.apply(operation, y, b.cast(operand, real).broadcast(x.shape));
  return b.cast(y, x.type);
}

Tensor lower_layer_norm(Site& s) {
  const Tensor &x = s.real(0), gain = s.b.cast(s.real(1), x.type), bias = s.has(2) ? s.alike(2) : s.b.scalar(x.type, 0);
  const int axis = axis_of(s.integer("axis", -1), x.rank());
  const bool centres = s.node.op == "LayerNormalization";
  const Shape row = part_of(x.shape, axis, x.rank());
  if (s.node.outputs.size() > 1 || greater(gain.rank(), bias.rank()) > row.rank() || float(epsilon_of(s)) == 0) {
    if (centres) return s.more = moments(s, x, axis), normed(s.b, x, s.more[0], s.more[1], gain, bias);
    const Tensor squares = s.b.reduce(Reduction::sum_of_squares, s.b.cast(x, Type::f64), axes_from(axis));
    const Tensor scale = s.b.map({Term::number(1), Term::of(0), Term::number(double(checked_size(row))), Binary::divide,
                                  Term::number(epsilon_of(s)), Binary::add, Unary::sqrt, Binary::divide},
                                 {squares});
    return normed(s.b, x, {}, scale, gain, {});
  }
  const auto vector = [&](const Tensor& t) {
    return s.b.with_runs(s.b.reshape(t.broadcast(row), {checked_size(row)}));
  };
  const Tensor rows = s.b.with_runs(s.b.matrix(x, axis));
  return s.b.reshape(
      s.b.compute(op::Norm{epsilon_of(s)}, {rows, vector(gain), centres ? vector(bias) : Tensor{}}, x.type, rows.shape),
      x.shape);
}

// Before opset 21 a group norm has a gain and a bias for each group.
Tensor lower_group_norm(Site& s) {
  const Tensor& given = s.real(0, 2);
  const Tensor x = given.split(1, s.integer("num_groups", greater<Index>(given.shape[1], 1)));
  const Shape each = joined({x.shape[1], s.model.opset < 21 ? 1 : x.shape[2]}, repeated(x.rank() - 3, 1));
  const std::vector<Tensor> both = moments(s, x, 2);
  return s.b.reshape(normed(s.b, x, both[0], both[1], s.b.reshape(s.real(1), each), s.b.reshape(s.real(2), each)),
                     given.shape);
}

Tensor lower_batch_norm(Site& s) {
  const Tensor& x = s.real(0, 2);
  const auto vector = [&](int input) {
    return s.b.cast(s.b.reshape(s.real(input), joined({x.shape[1]}, repeated(x.rank() - 2, 1))),
                    arithmetic_type(x.type));
  };
  const Tensor scale =
      s.b.map({Term::of(0), Term::of(1), Term::number(epsilon_of(s)), Binary::add, Unary::sqrt, Binary::divide},
              {vector(1), vector(4)});
  return normed(s.b, x, vector(3), scale, {}, vector(2));
}

constexpr Operator reducing(std::string_view name, Tensor (*lower)(Site&)) {
  return {name, lower, 2, 1, "axes keepdims noop_with_empty_axes", 0b10};
}

}  // namespace

std::span<const Operator> reducing_operators() {
  using enum Reduction;
  static constexpr Operator kOperators[] = {
      reducing("ReduceSum", over_axes<reduced<sum>>),
      reducing("ReduceMean", over_axes<reduced<mean>>),
      reducing("ReduceProd", over_axes<reduced<product>>),
      reducing("ReduceMax", over_axes<reduced<max>>),
      reducing("ReduceMin", over_axes<reduced<min>>),
      reducing("ReduceSumSquare", over_axes<reduced<sum_of_squares>>),
      reducing("ReduceL1", over_axes<l1_norm>),
      reducing("ReduceL2", over_axes<l2_norm>),
      reducing("ReduceLogSum", over_axes<log_sum>),
      reducing("ReduceLogSumExp", over_axes<log_sum_exp>),
      {"Log", lower_log},
      {"ArgMax", place_of_extreme<max>, 1, 1, "axis keepdims select_last_index"},
      {"ArgMin", place_of_extreme<min>, 1, 1, "axis keepdims select_last_index"},
      {"CumSum", lower_cumulative_sum, 2, 1, "exclusive reverse", 0b10},
      {"Softmax", lower_softmax, 1, 1, "axis"},
      {"LogSoftmax", lower_softmax, 1, 1, "axis"},
      {"LayerNormalization", lower_layer_norm, 3, 3, "axis epsilon stash_type"},
      {"RMSNormalization", lower_layer_norm, 2, 1, "axis epsilon stash_type"},
      {"GroupNormalization", lower_group_norm, 3, 1, "num_groups epsilon stash_type"},
      {"InstanceNormalization", lower_group_norm, 3, 1, "epsilon"},
      {"BatchNormalization", lower_batch_norm, 5, 1, "epsilon momentum training_mode=0 spatial=1"},
  };
  return kOperators;
}

}  // namespace ferry::network
