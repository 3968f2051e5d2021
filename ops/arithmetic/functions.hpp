// `Unary` and `Binary`, one element at a time, in float, double or std::int64_t. A truth is 0 or 1.
#pragma once

#include <ferry/arithmetic.hpp>

#include "offload/omp/vector.hpp"
#include "ops/common/activation.hpp"

namespace ferry {

// NOLINTBEGIN(misc-redundant-expression): v != v asks for NaN
template <class Real>
FERRY_INLINE Real applied(Unary operation, Real v) {
  switch (operation) {
    case Unary::negate:
      return -v;
    case Unary::abs:
      return std::fabs(v);
    case Unary::sign:
      return v > 0 ? 1 : v < 0 ? -1 : v;
    case Unary::sigmoid:
      return 1 / (1 + std::exp(-v));
    case Unary::softplus:
    case Unary::log1p: {
      const bool plain = operation == Unary::log1p;
      const Real logarithm = std::log1p(plain ? v : std::exp(-std::fabs(v)));
      return plain || v < 0 ? logarithm : v + logarithm;
    }
    case Unary::elu:
    case Unary::expm1:
      return operation == Unary::elu && v > 0 ? v : std::expm1(v);
    case Unary::hard_swish:
      return v <= -3 ? 0 : v >= 3 ? v : v * (v + 3) * Real(1.0 / 6);
    case Unary::floor:
      return std::floor(v);
    case Unary::ceil:
      return std::ceil(v);
    case Unary::round:
      return std::rint(v);
    case Unary::sqrt:
      return std::sqrt(v);
    case Unary::exp:
      return std::exp(v);
    case Unary::log:
      return std::log(v);
    case Unary::sin:
      return std::sin(v);
    case Unary::cos:
      return std::cos(v);
    case Unary::tan:
      return std::tan(v);
    case Unary::atan:
      return std::atan(v);
    case Unary::erf:
      return std::erf(v);
    case Unary::is_nan:
      return v != v;
    case Unary::logical_not:
      return v == 0;
    default:
      return activated(Activation(operation), v);
  }
}

FERRY_INLINE Index applied(Unary operation, Index v) {
  const auto negated = Index(0 - std::uint64_t(v));
  switch (operation) {
    case Unary::relu:
      return greater<Index>(v, 0);
    case Unary::negate:
      return negated;
    case Unary::abs:
      return v < 0 ? negated : v;
    case Unary::sign:
      return (v > 0) - (v < 0);
    case Unary::is_nan:
      return 0;
    case Unary::logical_not:
      return v == 0;
    default:
      return v;
  }
}

template <class Real>
struct Arithmetic {
  using Wrapping = Real;
  static FERRY_INLINE Real quotient(Real a, Real b) { return a / b; }
  // On AMD's GPUs, std::fmod of floats becomes a - trunc(a / b) * b, which is not exact.
  static FERRY_INLINE Real remainder(Real a, Real b) {
    return sizeof(Real) == 4 ? fmodf(float(a), float(b)) : Real(fmod(double(a), double(b)));
  }
  static FERRY_INLINE Real power(Real a, Real b) { return std::pow(a, b); }
};

template <>
struct Arithmetic<Index> {
  using Wrapping = std::uint64_t;
  static FERRY_INLINE Index quotient(Index a, Index b) {
    return b == 0 ? 0 : b == -1 ? applied(Unary::negate, a) : a / b;
  }
  static FERRY_INLINE Index remainder(Index a, Index b) { return b == 0 || b == -1 ? 0 : a % b; }
  static FERRY_INLINE Index power(Index a, Index b) {
    if (b < 0 && a != 1 && a != -1) return 0;
    Wrapping result = 1, square = a;
    for (Wrapping bits = b; bits != 0; bits >>= 1, square *= square) result *= bits & 1 ? square : 1;
    return Index(result);
  }
};

template <class Real>
FERRY_INLINE Real applied(Binary operation, Real a, Real b) {
  using A = Arithmetic<Real>;
  const typename A::Wrapping x = a, y = b;
  switch (operation) {
    case Binary::add:
      return Real(x + y);
    case Binary::subtract:
      return Real(x - y);
    case Binary::multiply:
      return Real(x * y);
    case Binary::divide:
      return A::quotient(a, b);
    case Binary::power:
      return A::power(a, b);
    case Binary::maximum:
      return b > a || b != b ? b : a;
    case Binary::minimum:
      return b < a || b != b ? b : a;
    case Binary::prelu:
      return a < 0 ? Real(x * y) : a;
    case Binary::equal:
      return a == b;
    case Binary::not_equal:
      return a != b;
    case Binary::less:
      return a < b;
    case Binary::less_equal:
      return a <= b;
    case Binary::greater:
      return a > b;
    case Binary::greater_equal:
      return a >= b;
    case Binary::logical_and:
      return a != 0 && b != 0;
    case Binary::logical_or:
      return a != 0 || b != 0;
    default: {
      const Real rest = A::remainder(a, b);
      return operation == Binary::modulo && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
  }
}
// NOLINTEND(misc-redundant-expression)

}  // namespace ferry
