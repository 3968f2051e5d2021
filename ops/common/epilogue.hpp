// What follows a product, for kernels of both kinds.
#pragma once

#include <cmath>

#include "offload/numbers.hpp"

namespace ferry {

/// SwiGLU, with the slope, limit and offset that gpt-oss adds. NaN stays NaN.
struct Glu {
  FERRY_IN_KERNEL float gated(float gate) const {
    const float g = gate > limit ? limit : gate;
    return g / (1 + std::exp(-slope * g));
  }
  FERRY_IN_KERNEL float passed(float up) const { return (up > limit ? limit : up < -limit ? -limit : up) + offset; }
  bool operator==(const Glu&) const = default;

  float slope = 1, limit = kInfinity, offset = -0.0f;  // which keeps the sign of a zero
};

}  // namespace ferry
