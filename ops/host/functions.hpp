// The exponential and the activations, on whole vectors. Each keeps a NaN.
#pragma once

#include <array>
#include <numbers>

#include "ops/host/vectors.hpp"

namespace ferry::host {
namespace {

template <class Isa, class Real>
struct Functions {
  using S = Vectors<Isa, Real>;
  using V = typename S::V;
  using Bits = typename S::Bits;

  /// Of x <= 0, to a unit in the last place. It is 0 where it would be subnormal.
  static FERRY_HOST_INLINE V exp(V x) {
    const auto [power, rest] = split_exp(x);
    return x < kLeast ? V{} : S::fma(power, rest, power);
  }

  /// v / (1 + exp(-z))
  static FERRY_HOST_INLINE V gated(V v, V z) {
    const V small = exp(-S::abs(z));
    return (z < 0 ? v * small : v) / (1 + small);
  }

  static FERRY_HOST_INLINE V exp_of_any(V x) {
    const auto [power, rest] = split_exp(-S::max(-S::max(x * Real(0.5), S::all(kLeast)), S::all(kLeast)));
    const V root = S::fma(power, rest, power);
    return root * root;
  }

  /// e^x - 1, of x <= 0.
  static FERRY_HOST_INLINE V expm1(V x) {
    const auto [power, rest] = split_exp(S::max(x, S::all(kLeast)));
    return S::fma(power, rest, power - 1);
  }

  static FERRY_HOST_INLINE V tanh(V v) {
    const V less_one = expm1(-2 * S::abs(v));
    return with_sign_of(v, S::abs(less_one / (2 + less_one)));
  }

  static FERRY_HOST_INLINE V gelu(V v) {
    if constexpr (S::kDouble) {
      const V beyond = tail(v);
      return v * (v < 0 ? beyond : 1 - beyond);
    } else {
      const V below = S::max(-S::abs(v), S::all(kEndOfTail));
      return S::fma(below, rough_exp2(polynomial(below, kLogTail)), S::max(v, V{}));
    }
  }

  static FERRY_HOST_INLINE V gelu_tanh(V v) {
    return gated(v, v * S::fma(v * v, S::all(Real(0.044715 * kSlope)), S::all(Real(kSlope))));
  }

  static FERRY_HOST_INLINE V erf(V v) {
    const V far = with_sign_of(v, 1 - 2 * tail(v * std::numbers::sqrt2_v<Real>));
    return S::abs(v) < Real(0.5) ? v * polynomial(v * v, kErf) : far;
  }

  /// ln(1 + t) is 2 * atanh(t / (2 + t)).
  static FERRY_HOST_INLINE V softplus(V v) {
    const V t = exp(-S::abs(v)), s = t / (2 + t);
    return S::fma(s, polynomial(s * s, kAtanh), v < 0 ? V{} : v);
  }

  template <int kCount>
  static FERRY_HOST_INLINE void activate(Activation activation, V (&vectors)[kCount]) {
    switch (activation) {
      case Activation::relu:
        FERRY_HOST_UNROLL for (V& v : vectors) v = v < 0 ? V{} : v;
        break;
      case Activation::gelu:
        FERRY_HOST_UNROLL for (V& v : vectors) v = gelu(v);
        break;
      case Activation::gelu_tanh:
        FERRY_HOST_UNROLL for (V& v : vectors) v = gelu_tanh(v);
        break;
      case Activation::tanh:
        FERRY_HOST_UNROLL for (V& v : vectors) v = tanh(v);
        break;
      case Activation::silu:
        FERRY_HOST_UNROLL for (V& v : vectors) v = gated(v, v);
        break;
      default:
        break;
    }
  }

 private:
  static constexpr Real kLeast = S::kDouble ? -708.39 : -87.33;
  static constexpr double kSlope = 2 * 0.79788456080286536;

  // Taylor's series of (e^r - 1 - r) / r^2, as far as |r| <= ln(2) / 2 needs.
  static constexpr auto kSeries = [] {
    std::array<double, S::kDouble ? 12 : 6> terms{0.5};
    for (std::size_t i = 1; i < terms.size(); ++i) terms[i] = terms[i - 1] / double(i + 2);
    return terms;
  }();

  // Those of erf(x) / x up to 1/2, and of 2 * atanh(x) / x up to 1/3, in powers of x^2.
  static constexpr auto kErf = [] {
    std::array<double, S::kDouble ? 12 : 6> terms{};
    double power = 2 * std::numbers::inv_sqrtpi;
    for (std::size_t i = 0; i < terms.size(); power /= -double(++i)) terms[i] = power / double(2 * i + 1);
    return terms;
  }();
  static constexpr auto kAtanh = [] {
    std::array<double, S::kDouble ? 16 : 7> terms{};
    for (std::size_t i = 0; i < terms.size(); ++i) terms[i] = 2 / double(2 * i + 1);
    return terms;
  }();

  // The normal distribution's tail from a on is exp(-a^2 / 2) times this polynomial of (4 - a) / (4 + a). It is a
  // least-squares fit at Chebyshev points, whose error in the tail is under a quarter of 2^-24 or 2^-53.
  static constexpr auto kTail = [] {
    if constexpr (S::kDouble) {
      return std::array{0.09441064130191565,    0.1703977215492173,    0.12437925537044543,    0.07170740639550036,
                        0.030864815476038865,   0.008492015717861463,  0.0005079276194185793,  -0.0006399662383346396,
                        -0.0001846352867097683, 4.162837283300383e-05, 3.2650129659918796e-05, -6.846703723158303e-06,
                        -4.476052548618455e-06, 2.15408022356074e-06,  -2.917317979810404e-07};
    } else {
      return std::array{0.09440073314, 0.17054912263, 0.12345547349, 0.07467209966,
                        0.02539503932, 0.01433653369, -0.00280899731};
    }
  }();

  // log2 of the distribution up to x <= 0, which spares a division. The fit is weighted, so that the distribution's own
  // error is under 2^-24. It comes to -127 at kEndOfTail.
  static constexpr std::array kLogTail{-0.999999829,  1.15111465,      -0.459122345,    0.0527799939,   0.00750152254,
                                       0.00048596104, -3.98261265e-05, -9.05310315e-06, -4.19632559e-07};
  static constexpr Real kEndOfTail = Real(-12.543);

  // Of an f32 from -127, where it is 0, up to 0. Its relative error is about 2^-23.
  static FERRY_HOST_INLINE V rough_exp2(V x) {
    constexpr Real kPivot = 0x1.8p23 + 127;
    constexpr std::array kTerms{1.0, 0.693146978, 0.240222422, 0.0555073406, 0.00967150678, 0.00132645779};
    const V sum = x + kPivot;
    return V(Bits(sum) << 23) * polynomial(x - (sum - kPivot), kTerms);
  }

  template <std::size_t kTerms>
  static FERRY_HOST_INLINE V polynomial(V x, const std::array<double, kTerms>& terms) {
    V sum = S::all(Real(terms.back()));
    FERRY_HOST_UNROLL for (int i = kTerms - 2; i >= 0; --i) sum = S::fma(sum, x, S::all(Real(terms[i])));
    return sum;
  }

  static FERRY_HOST_INLINE V tail(V a) {
    return exp(a * (a * Real(-0.5))) * polynomial(8 / (4 + S::abs(a)) - 1, kTail);
  }
  static FERRY_HOST_INLINE V with_sign_of(V v, V magnitude) {
    return V(Bits(magnitude) | (Bits(v) & Bits(S::all(-0.0f))));
  }

  // e^x = power * (1 + rest), with a power of two.
  struct Split {
    V power, rest;
  };
  static FERRY_HOST_INLINE Split split_exp(V x) {
    // The sum's last place is 1, so it rounds, and its low bits are the power's biased exponent.
    constexpr Real kPivot = S::kDouble ? 0x1.8p52 + 1023 : 0x1.8p23 + 127;
    constexpr Real kLn2 = std::numbers::ln2_v<Real>, kLn2Rest = S::kDouble ? 2.3190468138462996e-17 : -1.9046543e-9;
    const V sum = S::fma(x, S::all(std::numbers::log2e_v<Real>), S::all(kPivot)), n = sum - kPivot;
    const V r = S::fma(n, S::all(-kLn2Rest), S::fma(n, S::all(-kLn2), x));
    return {V(Bits(sum) << (S::kDouble ? 52 : 23)), S::fma(r * r, polynomial(r, kSeries), r)};
  }
};

}  // namespace
}  // namespace ferry::host
