#pragma once

#include <cmath>

#include "offload/omp/vector.hpp"
#include "ops/common/shrink.hpp"

namespace ferry {

/// What a norm takes from a row, and what it then multiplies by.
struct Moments {
  /// The normed entries at column j of the row that starts at element `first`. `bias` may be null.
  template <class Width>
  FERRY_INLINE auto normalize(Width width, Type type, const void* x, Index first, const void* gain, const void* bias,
                              Index j) const {
    const auto scaled = (load(width, type, x, first + j) * shrink - mean) * scale * load(width, type, gain, j);
    return bias ? scaled + load(width, type, bias, j) : scaled;
  }

  float shrink, mean, scale;
};

/// A wave's moments of `count` entries. The variance is summed about the mean, which a sum of squares in the first pass
/// would lose to cancellation.
FERRY_INLINE Moments row_moments(Type type, const void* x, Index first, Index count, float eps, bool aligned,
                                 int lane) {
  for (float shrink = 1;; shrink = kShrink) {
    float sum = 0, squares = 0;
    sweep(0, count, aligned, lane,
          [&](auto width, Index j) { sum += total(load(width, type, x, first + j) * shrink); });
    const float mean = wave::sum(sum, lane) / float(count);
    sweep(0, count, aligned, lane, [&](auto width, Index j) {
      const auto deviation = load(width, type, x, first + j) * shrink - mean;
      squares += total(deviation * deviation);
    });
    const float variance = wave::sum(squares, lane) / float(count);
    if (variance < kInfinity || shrink < 1) return {shrink, mean, inverse_deviation(variance, eps, shrink)};
  }
}

}  // namespace ferry
