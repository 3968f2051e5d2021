#pragma once

#include <ferry/elementwise.hpp>

#include <cmath>

#include "offload/numbers.hpp"

namespace ferry {

template <class Real>
FERRY_IN_KERNEL Real activated(Activation activation, Real v) {
  if (activation == Activation::identity) return v;
  if (activation == Activation::relu) return v < 0 ? 0 : v;
  if (activation == Activation::gelu) return v / 2 * (1 + std::erf(v * Real(0.70710678118654752)));
  if (activation == Activation::silu) return v / (1 + std::exp(-v));
  const bool plain = activation == Activation::tanh;
  const Real bounded = std::tanh(plain ? v : Real(0.79788456080286536) * (v + Real(0.044715) * v * v * v));
  return plain ? bounded : v / 2 * (1 + bounded);
}

}  // namespace ferry
