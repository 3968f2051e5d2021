// Which of a window's taps lie within an array.
#pragma once

#include "ops/convolution/kernels.hpp"

namespace ferry {

/// The whole numbers from `low` on and below `high`.
struct Stretch {
  /// Those i below `count` for which first + i * step lies from 0 on and below `extent`.
  static constexpr Stretch within(Index first, Index step, Index count, Index extent) {
    const Index high = first + (count - 1) * step < extent ? count
                       : first < extent                    ? ceil_div(extent - first, step)
                                                           : 0;
    return {first < 0 ? lesser(ceil_div(-first, step), high) : 0, high};
  }
  constexpr Index size() const { return high - low; }
  Index low, high;
};

constexpr Stretch taps_within(const Slide& s, Index output, Index extent) {
  return Stretch::within(s.place(output, 0), s.dilation, s.taps, extent);
}

/// The taps that a mean counts along one dimension.
constexpr Index divisor(Pooling pooling, const Slide& s, Index output, Index extent) {
  return (pooling == Pooling::mean
              ? taps_within(s, output, extent)
              : Stretch::within(output * s.stride, s.dilation, s.taps, extent + s.before + s.after))
      .size();
}

}  // namespace ferry
