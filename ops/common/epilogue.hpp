// What follows a product, for kernels of both kinds.
#pragma once

#include <cmath>

#include "offload/numbers.hpp"

namespace ferry {

/// A router's score under `Scoring::sqrt_softplus`.
FERRY_IN_KERNEL float sqrt_softplus(float logit) {
  return std::sqrt((logit > 0 ? logit : 0) + std::log1p(std::exp(-std::abs(logit))));
}

/// SwiGLU, with the slope, limit and offset that some models add. NaN stays NaN.
struct Glu {
  FERRY_IN_KERNEL float gated(float gate) const {
    const float g = gate > limit ? limit : gate;
    return g / (1 + std::exp(-slope * g));
  }
  FERRY_IN_KERNEL float passed(float up) const { return (up > limit ? limit : up < -limit ? -limit : up) + offset; }
  /// As tuned kernels need.
  bool has_only_limit() const { return slope == 1 && offset == 0; }
  bool operator==(const Glu&) const = default;

  float slope = 1, limit = kInfinity, offset = -0.0f;  // which keeps the sign of a zero
};

}  // namespace ferry
