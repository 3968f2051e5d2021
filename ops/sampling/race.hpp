// The draw is a race: each kept token divides its probability by an exponential random number, and the largest wins.
// Kernels of both kinds share this.
#pragma once

#include <cmath>

#include "offload/numbers.hpp"
#include "ops/sampling/philox.hpp"

namespace ferry {

/// The logarithm of a logit's probability relative to the largest's. The largest may be infinite.
constexpr float log_odds(float logit, float largest, float temperature) {
  return logit == largest ? 0 : (logit - largest) / temperature;
}

/// The logarithm of a token's exponential number. Small ones decide the race, so they keep all 32 bits.
FERRY_IN_KERNEL float handicap(std::uint64_t seed, Index token, std::int64_t counter) {
  const float uniform = (float(philox(seed, token, counter)) + 0.5f) * 0x1p-32f;
  return logf(-log1pf(-lesser(uniform, 1 - 0x1p-24f)));
}

}  // namespace ferry
