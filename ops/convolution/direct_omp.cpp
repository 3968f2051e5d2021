// A convolution with a thread for each output: for groups of few filters, and for devices with no teams.
#include "ops/common/nest.hpp"
#include "ops/convolution/grid.hpp"

namespace ferry {
namespace {

template <class Real>
struct DirectKernel {
  FERRY_INLINE void run(Index item) const {
    const Index filter = item / c.positions, group = filter / c.filters;
    const Position p = c.out.position(item - filter * c.positions);
    Real sum = 0;
    for (Index split = 0; split < splits; ++split) sum += partial[split * c.out.extents[1] * c.positions + item];
    for (Index td = 0; td < c.slides[0].taps && splits == 0; ++td)
      for (Index th = 0; th < c.slides[1].taps; ++th)
#pragma GCC unroll 1
        for (Index tw = 0; tw < c.slides[2].taps; ++tw) {
          const Index from = c.source(p, td, th, tw), first = group * c.channels;
          const Real* weights = c.weights + c.weight(group, filter - group * c.filters, td, th, tw);
          if (from < 0) continue;
#pragma GCC unroll 2
          for (Index channel = 0; channel < c.channels; ++channel)
            sum += weights[channel * c.steps[5]] *
                   read_real<Real>(c.type, c.x.data, from + (first + channel) * c.x.strides[1]);
        }
    c.finish(p, filter, sum);
  }

  Convolver<Real> c;
  const Real* partial;
  Index splits;
};

template <class Real>
void launch_direct(const Launch& launch, const ConvolutionCall& call, const void* partial, Index splits) {
  team::launch_waves<EachThread<DirectKernel<Real>>>(
      launch, ceil_div(call.out.size(), launch.wave_width),
      {{Convolver<Real>::of(call), static_cast<const Real*>(partial), splits}, call.out.size()});
}

}  // namespace

void convolve_directly(const Launch& launch, const ConvolutionCall& call, const void* partial, Index splits) {
  (call.x.type() == Type::f64 ? launch_direct<double> : launch_direct<float>)(launch, call, partial, splits);
}

}  // namespace ferry
