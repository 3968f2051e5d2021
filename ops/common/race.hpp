// The draw is a race: each kept token divides its probability by an exponential random number, and the largest wins.
// Kernels of both kinds share this.
#pragma once

#include <cmath>

#include "offload/numbers.hpp"
#include "ops/common/philox.hpp"

namespace ferry {

/// One row's `Sampling`, as kernels take it. Without a top_k it has the row's length there.
struct Filters {
  float temperature, top_p, least_odds;
  std::int32_t top_k;
  std::uint64_t seed;
};

/// The logarithm of a logit's probability relative to the largest's. The largest may be infinite.
constexpr float log_odds(float logit, float largest, float temperature) {
  return logit == largest ? 0 : (logit - largest) / temperature;
}

/// Whether an `order_key` is that of NaN or -infinity. The key 0, which stands for no logit, is not.
constexpr bool is_lowest(std::uint32_t key) { return key - 1 < order_key(-kInfinity); }

/// In a strict draw, the winner of each pass over a row that has a logit which is not finite.
constexpr std::uint64_t kSpoilt = candidate(kInfinity, 0);

/// A uniform number. Small ones decide the race, so they keep all 32 bits.
constexpr float race_number(std::uint32_t bits) { return lesser((float(bits) + 0.5f) * 0x1p-32f, 1 - 0x1p-24f); }

/// A token's own. Four neighbours share a call of Philox.
constexpr float race_number(std::uint64_t seed, Index token, std::int64_t counter) {
  const auto [words] = philox(seed, token >> 2, counter);
  return race_number(token & 2 ? (token & 1 ? words[3] : words[2]) : (token & 1 ? words[1] : words[0]));
}

/// The logarithm of the exponential number that follows from it, and is never less than it.
FERRY_IN_KERNEL float handicap(float number) { return logf(-log1pf(-number)); }

}  // namespace ferry
