#pragma once

#include <bit>

#include "offload/omp/vector.hpp"

namespace ferry::gemms {

/// By a product and a shift, for numbers up to 2^14.
struct Divisor {
  explicit Divisor(Index divisor)
      : value(unsigned(divisor)),
        shift(14 + std::bit_width(value - 1)),
        inverse(unsigned(ceil_div(Index{1} << shift, divisor))) {}
  /// Leaves the quotient, and gives the remainder.
  FERRY_INLINE unsigned take(unsigned& number) const {
    const unsigned whole = number;
    number = whole * inverse >> shift;
    return whole - number * value;
  }
  unsigned value, shift, inverse;
};

}  // namespace ferry::gemms
