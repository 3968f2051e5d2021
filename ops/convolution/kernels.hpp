// Kernels see three spatial dimensions, of which the first may be padded with extents of 1.
#pragma once

#include <ferry/convolution.hpp>

#include "offload/launch.hpp"
#include "offload/pass.hpp"

namespace ferry {

/// How a window moves along one dimension. Tap t of output o is at o * stride + t * dilation - before.
struct Slide {
  /// Of a dimension with this extent; 0 if not even one window fits.
  constexpr Index outputs(Index extent) const {
    const Index room = extent + before + after - reach();
    return room < 0 ? 0 : room / stride + 1;
  }
  /// Likewise, with a last window that is cut short, provided that it starts within the dimension.
  constexpr Index outputs_rounded_up(Index extent) const {
    const Index room = extent + before + after - reach() + stride - 1, all = room < 0 ? 0 : room / stride + 1;
    return all - (all > 0 && (all - 1) * stride >= extent + before);
  }
  constexpr Index transposed_outputs(Index extent) const { return (extent - 1) * stride + reach() - before - after; }
  constexpr Index reach() const { return dilation * (taps - 1) + 1; }

  constexpr Index place(Index output, Index tap) const { return output * stride + tap * dilation - before; }
  /// The entry that a tap reads; -1 for a zero.
  constexpr Index source(Index output, Index tap, Index extent, Padding mode) const {
    Index i = place(output, tap);
    if (i >= 0 && i < extent) return i;
    if (mode == Padding::zeros) return -1;
    if (mode == Padding::replicate || extent == 1) return i < 0 ? 0 : extent - 1;
    const Index period = mode == Padding::circular ? extent : 2 * extent - 2;
    i %= period, i += i < 0 ? period : 0;
    return i < extent ? i : period - i;
  }

  Index taps = 1, stride = 1, dilation = 1, before = 0, after = 0;
};
using Slides = std::array<Slide, 3>;

/// out = activation(the convolution + bias + addend). The last two are optional.
struct ConvolutionCall {
  Index groups() const { return filters.extent(0); }
  Index group_filters() const { return filters.extent(1); }
  Index group_channels() const { return filters.extent(5); }
  Index taps() const { return slides[0].taps * slides[1].taps * slides[2].taps; }
  Index positions() const { return out.extent(0) * out.extent(2) * out.extent(3) * out.extent(4); }

  ConstView x;        ///< [batch, channels, depth, height, width]
  ConstView filters;  ///< [groups, filters of a group, the three of taps, channels of a group], packed as below
  ConstView bias, addend;
  View out;
  Slides slides;
  Padding mode = Padding::zeros;
  bool transposed = false;
  Activation activation = Activation::identity;
};

/// The strides at which the device's kernels want filters of this shape. They are in the type of the arithmetic.
Shape packed_strides(const Launch& launch, const Shape& filters);

/// Takes up to 16 MiB of workspace, if that is there.
void convolve_omp(const Launch& launch, const ConvolutionCall& call, Pass& pass);
// Its kernels, for a call that is not transposed. Dilations may be negative.
void convolve_on_host(const Launch& launch, const ConvolutionCall& call);
/// With splits, it finishes their sums [splits, filters, positions].
void convolve_directly(const Launch& launch, const ConvolutionCall& call, const void* partial = nullptr,
                       Index splits = 0);
void convolve_in_tiles(const Launch& launch, const ConvolutionCall& call, Pass& pass);

struct PoolCall {
  Pooling pooling;
  ConstView x;
  Slides slides;
  View out;
};
void pool_omp(const Launch& launch, const PoolCall& call);
void pool_on_host(const Launch& launch, const PoolCall& call);

/// Output o lies at o * step + start. One tap is the entry at or before that, two are linear and four cubic.
struct Spacing {
  double step = 1, start = 0;
  Index taps = 1;
};
struct ResizeCall {
  ConstView x;
  std::array<Spacing, 3> spacings;
  View out;
  double cubic = -0.75;  ///< Keys' a.
};
/// Added to the start of a spacing with one tap, lest rounding put a place just short of an entry.
constexpr double kNudge = 0x1p-26;
void resize_omp(const Launch& launch, const ResizeCall& call);

}  // namespace ferry
