// A row whose squares overflow is summed again, scaled down by a power of two.
#pragma once

#include <cmath>

#include "offload/numbers.hpp"

namespace ferry {

/// 2^31 squares of the largest number then fit, and a row that overflowed keeps its larger entries' squares normal.
constexpr float kShrink = 0x1p-81f;
constexpr double kShrinkF64 = 0x1p-544;

/// For the entries of a row times `shrink`, whose variance this is. Shrunk, eps may vanish beside a variance of 0.
template <class Real>
FERRY_IN_KERNEL Real inverse_deviation(Real variance, Real eps, Real shrink) {
  const Real sum = variance + eps * shrink * shrink;
  return sum == 0 ? 0 : 1 / std::sqrt(sum);
}

}  // namespace ferry
