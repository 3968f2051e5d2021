// The arrays of a call as plain data, and what every kernel of a convolution does with them.
#pragma once

#include <algorithm>

#include "offload/omp/real.hpp"
#include "ops/common/activation.hpp"
#include "ops/convolution/kernels.hpp"

namespace ferry {

/// An element of an array [batch, channels, depth, height, width], but for its channel.
struct Position {
  Index n, d, h, w;
};

struct Placed {
  static Placed of(const ConstView& view) {
    Placed placed{const_cast<void*>(view.data())};
    std::ranges::copy(view.strides(), placed.strides);
    return placed;
  }
  FERRY_INLINE Index at(const Position& p, Index channel = 0) const {
    return p.n * strides[0] + channel * strides[1] + p.d * strides[2] + p.h * strides[3] + p.w * strides[4];
  }

  void* data;
  Index strides[5];
};

struct Volume : Placed {
  static Volume of(const ConstView& view) {
    Volume volume{Placed::of(view)};
    std::ranges::copy(view.extents(), volume.extents);
    return volume;
  }
  /// Counting in row-major order.
  FERRY_INLINE Position position(Index number) const {
    const Index line = number / extents[4], plane = line / extents[3], n = plane / extents[2];
    return {n, plane - n * extents[2], line - plane * extents[3], number - line * extents[4]};
  }

  Index extents[5];
};

template <class Real>
struct Convolver {
  static Convolver of(const ConvolutionCall& c) {
    const Shape& s = c.filters.strides();
    return {Volume::of(c.x),
            Placed::of(c.addend),
            Volume::of(c.out),
            {c.slides[0], c.slides[1], c.slides[2]},
            static_cast<const Real*>(c.filters.data()),
            {s[0], s[1], s[2], s[3], s[4], s[5]},
            c.bias.data(),
            c.bias.stride(0),
            c.group_filters(),
            c.group_channels(),
            c.positions(),
            c.x.type(),
            c.mode,
            c.activation};
  }

  /// Where a tap reads channel 0; -1 for a zero.
  FERRY_INLINE Index source(const Position& p, Index td, Index th, Index tw) const {
    const Position from{p.n, slides[0].source(p.d, td, x.extents[2], mode),
                        slides[1].source(p.h, th, x.extents[3], mode), slides[2].source(p.w, tw, x.extents[4], mode)};
    return (from.d | from.h | from.w) < 0 ? -1 : x.at(from);
  }
  FERRY_INLINE Index weight(Index group, Index filter, Index td, Index th, Index tw) const {
    return group * steps[0] + filter * steps[1] + td * steps[2] + th * steps[3] + tw * steps[4];
  }
  /// `filter` counts through all groups.
  FERRY_INLINE void finish(const Position& p, Index filter, Real sum) const {
    if (bias) sum += read_real<Real>(type, bias, filter * bias_step);
    if (addend.data) sum += read_real<Real>(type, addend.data, addend.at(p, filter));
    write_real(type, out.data, out.at(p, filter), activated(activation, sum));
  }

  Volume x;
  Placed addend;
  Volume out;
  Slide slides[3];
  const Real* weights;
  Index steps[6];
  const void* bias;
  Index bias_step, filters, channels, positions;  // the middle two of a group
  Type type;
  Padding mode;
  Activation activation;
};

}  // namespace ferry
