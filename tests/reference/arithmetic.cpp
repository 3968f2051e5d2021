#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/reference/tensors.hpp"

namespace ferry::reference {

Shape subscripts(const Shape& shape, Index number) {
  Shape result = shape;
  for (int d = shape.rank() - 1; d >= 0; number /= shape[d--]) result[d] = number % shape[d];
  return result;
}

Index number_of(const Shape& shape, const Shape& subscripts) {
  Index number = 0;
  for (int d = 0; d < shape.rank(); ++d)
    number = number * shape[d] + (shape[d] == 1 ? 0 : subscripts[d + subscripts.rank() - shape.rank()]);
  return number;
}

Bounded unary(Unary operation, const Array& x) {
  using Long = long double;
  const double u = x.type == Type::f64 ? 0x1p-53 : 0x1p-24, least = x.type == Type::f64 ? 1e-300 : 1e-35;
  const bool by_x = operation == Unary::gelu || operation == Unary::gelu_tanh || operation == Unary::hard_swish;
  Bounded result;
  for (const Long v : x.values) {
    const Long cubic = std::sqrt(2 / std::numbers::pi_v<Long>) * (v + 0.044715L * v * v * v),
               logistic = 1 / (1 + std::exp(-v));
    const Long all[] = {v,
                        std::max<Long>(v, 0),
                        v * std::erfc(-v / std::numbers::sqrt2_v<Long>) / 2,
                        v / (1 + std::exp(-2 * cubic)),
                        std::tanh(v),
                        v * logistic,
                        logistic,
                        std::log1p(std::exp(v)),
                        v > 0 ? v : std::expm1(v),
                        v * std::clamp<Long>(v / 6 + 0.5, 0, 1),
                        -v,
                        std::abs(v),
                        Long((v > 0) - (v < 0)),
                        std::floor(v),
                        std::ceil(v),
                        std::nearbyint(v),
                        std::sqrt(v),
                        std::exp(v),
                        std::expm1(v),
                        std::log(v),
                        std::log1p(v),
                        std::sin(v),
                        std::cos(v),
                        std::tan(v),
                        std::atan(v),
                        std::erf(v),
                        Long(std::isnan(v)),
                        Long(v == 0)};
    result.values.push_back(double(all[int(operation)]));
    result.bounds.push_back(least + u * std::abs(by_x ? 8 * double(v) : 16 * result.values.back()));
  }
  return result;
}

Bounded binary(Binary operation, const Array& left, const Array& right, const Shape& out) {
  using Long = long double;
  const bool whole = left.type == Type::i32 || left.type == Type::i64;
  const double u = whole ? 0 : left.type == Type::f64 ? 0x1p-53 : 0x1p-24;
  Bounded result{Array{Type::f64, out}.size()};
  for (Index i = 0; i < Index(result.values.size()); ++i) {
    const Shape at = subscripts(out, i);
    const Long a = left.values[number_of(left.shape, at)], b = right.values[number_of(right.shape, at)];
    const auto truth = [](bool holds) { return Long(holds); };
    const Long all[] = {a + b,
                        a - b,
                        a * b,
                        a / b,
                        std::pow(a, b),
                        std::max(a, b),
                        std::min(a, b),
                        a - b * std::floor(a / b),
                        std::fmod(a, b),
                        a < 0 ? a * b : a,
                        truth(a == b),
                        truth(a != b),
                        truth(a < b),
                        truth(a <= b),
                        truth(a > b),
                        truth(a >= b),
                        truth(a != 0 && b != 0),
                        truth(a != 0 || b != 0)};
    const auto value = double(all[int(operation)]);
    result.values[i] = !whole ? value : std::isfinite(value) ? std::trunc(value) : 0;
    result.bounds[i] = (operation == Binary::power    ? 16
                        : operation == Binary::divide ? 6
                                                      : 1 + (left.type == Type::f64)) *
                       u * std::abs(result.values[i]);
  }
  return result;
}

Bounded reduce_over(Reduction reduction, const Array& x, const Shape& out) {
  const bool whole = x.type == Type::i32 || x.type == Type::i64;
  std::vector<std::vector<long double>> terms(Array{Type::f64, out}.size());
  for (Index i = 0; i < x.size(); ++i) terms[number_of(out, subscripts(x.shape, i))].push_back(x.values[i]);
  Bounded result;
  for (const auto& list : terms) {
    long double sum = 0, size = 0, squares = 0, most = -HUGE_VAL, least = HUGE_VAL, product = 1;
    for (const long double v : list)
      sum += v, size += std::abs(v), squares += v * v, most = std::max(most, v), least = std::min(least, v),
                                                       product *= v;
    const auto n = double(list.size());
    const long double all[] = {sum, squares, most, least, std::max({most, -least, 0.0L}), sum / n, product};
    const long double sizes[] = {size, squares, 0, 0, 0, size / n, std::abs(product)};
    const auto value = double(all[int(reduction)]);
    result.values.push_back(whole ? std::trunc(value) : value);
    result.bounds.push_back(double((n + 2) * 0x1p-53 * sizes[int(reduction)]) +
                            (whole || x.type == Type::f64 ? 0 : 0x1p-24 * std::abs(value)));
  }
  return result;
}

Array gather(const Array& x, int axis, const Array& indices, const Shape& out) {
  Array result{x.type, out};
  for (Index i = 0; i < result.size(); ++i) {
    Shape at = subscripts(out, i);
    const double index = indices.values[number_of(indices.shape, at)],
                 place = index < 0 ? index + x.shape[axis] : index;
    if (place >= 0 && place < x.shape[axis])
      at[axis] = Index(place), result.values[i] = x.values[number_of(x.shape, at)];
  }
  return result;
}

Array scatter_add(const Array& x, int axis, const Array& indices, Array out) {
  for (Index i = 0; i < x.size(); ++i) {
    Shape at = subscripts(x.shape, i);
    const double index = indices.values[number_of(indices.shape, at)],
                 place = index < 0 ? index + out.shape[axis] : index;
    if (place >= 0 && place < out.shape[axis])
      at[axis] = Index(place), out.values[number_of(out.shape, at)] += x.values[i];
  }
  return {out.type, out.shape, out.values};
}

}  // namespace ferry::reference
