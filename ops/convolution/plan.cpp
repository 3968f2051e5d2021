// The choice of a convolution's kernel. A transposed one is an ordinary one for each phase: the outputs whose places
// leave one remainder by the strides, and which therefore meet the same taps.
#include <numeric>

#include "ops/convolution/kernels.hpp"

namespace ferry {
namespace {

void convolve_forwards(const Launch& launch, const ConvolutionCall& call, Pass& pass) {
  if (call.out.size() == 0) return;
  if (launch.has_teams() && call.group_filters() >= 8 && call.filters.size() > 0 && call.x.size() > 0)
    return convolve_in_tiles(launch, call, pass);
  if (pass.launches) launch.has_host_loops() ? convolve_on_host(launch, call) : convolve_directly(launch, call);
}

template <class Void>
BasicView<Void> every(const BasicView<Void>& view, int d, Index first, Index step) {
  if (!view) return view;
  const BasicView<Void> rest = view.slice(d, first, view.extent(d) - first);
  Shape extents = rest.extents(), strides = rest.strides();
  extents[d] = ceil_div(extents[d], step), strides[d] *= extents[d] > 1 ? step : 1;
  return {rest.data(), rest.type(), extents, strides};
}

void keep_phase(ConvolutionCall& call, int d, Index phase) {
  Slide& s = call.slides[d];
  const Index common = std::gcd(s.stride, s.dilation);
  Index tap = 0;
  while (tap < s.taps && (phase + s.before - tap * s.dilation) % s.stride != 0) ++tap;
  call.filters = every(call.filters, 2 + d, tap, s.stride / common);
  call.out = every(call.out, 2 + d, phase, s.stride), call.addend = every(call.addend, 2 + d, phase, s.stride);
  s = {call.filters.extent(2 + d), 1, -s.dilation / common, -(phase + s.before - tap * s.dilation) / s.stride};
}

}  // namespace

// The host's products go along a filter, and a GPU's lanes across the filters.
Shape packed_strides(const Launch& launch, const Shape& filters) {
  Shape strides = filters;
  Index stride = 1;
  for (const int d : launch.has_teams() ? std::array{1, 5, 4, 3, 2, 0} : std::array{5, 4, 3, 2, 1, 0})
    strides[d] = stride, stride *= filters[d];
  return strides;
}

void convolve_omp(const Launch& launch, const ConvolutionCall& call, Pass& pass) {
  if (!call.transposed) return convolve_forwards(launch, call, pass);
  const auto phases = [&](int d) { return lesser(call.slides[d].stride, call.out.extent(2 + d)); };
  const Pass before = pass;
  for (Index number = 0; number < phases(0) * phases(1) * phases(2) && call.out.size() > 0; ++number) {
    ConvolutionCall phase = call;
    for (Index d = 0, rest = number; d < 3; rest /= phases(int(d++))) keep_phase(phase, int(d), rest % phases(int(d)));
    Pass own = before;
    convolve_forwards(launch, phase, own);
    if (own.carver.bytes() > pass.carver.bytes()) pass = own;
  }
}

}  // namespace ferry
