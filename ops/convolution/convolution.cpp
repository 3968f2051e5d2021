#include <ferry/convolution.hpp>

#include "offload/call.hpp"
#include "ops/arithmetic/formula.hpp"
#include "ops/common/elements.hpp"
#include "ops/common/shapes.hpp"
#include "ops/convolution/kernels.hpp"

namespace ferry {
namespace {

// Gives the number of spatial dimensions.
int check_grid(Call& call, const ConstView& x) {
  call.any_rank("x", x, {Type::f64, Type::f32, Type::bf16});
  call.require(x.rank() >= 3 && x.rank() <= 5, "x has rank {}; expected [batch, channels] and 1 to 3 more", x.rank());
  return x.rank() - 2;
}

template <class Void>
BasicView<Void> as_volume(const BasicView<Void>& grid) {
  const int missing = 5 - grid.rank();
  return {grid.data(), grid.type(), spliced(grid.extents(), 2, 0, repeated(missing, 1)),
          spliced(grid.strides(), 2, 0, repeated(missing, 0))};
}

Slide check_slide(const Call& call, const Window& window, int d, Index taps, Index usual_stride) {
  const auto within = [&](const char* name, Index value, Index least) {
    call.require(value >= least && value <= INT32_MAX, "the window's {} is {} in dimension {}; expected {} to 2^31 - 1",
                 name, value, d, least);
    return value;
  };
  const Index padding = within("padding", window.padding[d], 0);
  return {within("size", taps, 1), within("stride", window.stride[d], 0) == 0 ? usual_stride : window.stride[d],
          greater<Index>(within("dilation", window.dilation[d], 0), 1), padding,
          padding + within("extra", window.extra[d], -INT32_MAX)};
}

void run_convolution(Call& call, const ConstView& x, const ConstView& filters, const ConstView& bias,
                     const Window& window, Activation activation, const View& out, bool transposed) {
  const int dimensions = check_grid(call, x);
  const Index groups = window.groups == 0 ? 1 : window.groups, channels = x.extent(1);
  call.require(groups > 0 && channels % groups == 0, "groups is {}; expected a divisor of the {} channels", groups,
               channels);
  call.strided("filters", filters, {x.type()},
               joined(transposed ? Shape{channels, kAny} : Shape{kAny, channels / groups}, repeated(dimensions, kAny)));
  call.require(filters.extent(0) % groups == 0, "groups is {}; expected a divisor of the {} filters", groups,
               filters.extent(0));
  call.require(window.mode == Padding::zeros || !transposed, "only zeros can be the padding");
  Shape shape = spliced(x.extents(), 1, 1, {transposed ? filters.extent(1) * groups : filters.extent(0)});
  ConvolutionCall c{
      .x = as_volume(x), .bias = bias, .mode = window.mode, .transposed = transposed, .activation = activation};
  for (int d = 0; d < dimensions; ++d) {
    Slide& slide = c.slides[3 - dimensions + d] = check_slide(call, window, d, filters.extent(2 + d), 1);
    call.require(window.size[d] == 0 || window.size[d] == slide.taps, "the window's size is {}, but the filters' is {}",
                 window.size[d], slide.taps);
    call.require(x.extent(2 + d) > 0 && x.extent(2 + d) <= INT32_MAX,
                 "x has the extent {} in dimension {}; expected 1 to 2^31 - 1", x.extent(2 + d), 2 + d);
    if (transposed) slide.after = slide.before - window.extra[d];
    shape[2 + d] = transposed ? slide.transposed_outputs(x.extent(2 + d)) : slide.outputs(x.extent(2 + d));
    call.require(shape[2 + d] > 0, "the window leaves no output in dimension {}", 2 + d);
  }
  if (bias) call.strided("bias", bias, {x.type()}, {shape[1]});
  call.strided("out", out, {x.type()}, shape);
  call.writes("out");
  c.out = as_volume(out);

  ConstView given = split(as_volume(filters), 0, groups);
  if (transposed) given = given.transpose(1, 2);
  given = given.transpose(2, 3).transpose(3, 4).transpose(4, 5);
  call.run_portable([&](const Launch& launch, Pass& pass) {
    const Type real = arithmetic_type(x.type());
    const View packed{pass.carver.take<std::byte>(given.size() * size_of(real)), real, given.extents(),
                      packed_strides(launch, given.extents())};
    if (pass.launches) copy_omp(launch, given, packed);
    c.filters = packed;
    convolve_omp(launch, c, pass);
  });
}

}  // namespace

void convolve(Context& ctx, ConstView x, ConstView filters, ConstView bias, const Window& window, Activation activation,
              View out) {
  Call call{ctx, "convolve"};
  run_convolution(call, x, filters, bias, window, activation, out, false);
}

void convolve_transposed(Context& ctx, ConstView x, ConstView filters, ConstView bias, const Window& window,
                         Activation activation, View out) {
  Call call{ctx, "convolve_transposed"};
  run_convolution(call, x, filters, bias, window, activation, out, true);
}

void pool(Context& ctx, Pooling pooling, ConstView x, const Window& window, View out) {
  Call call{ctx, "pool"};
  const int dimensions = check_grid(call, x);
  call.require(window.mode == Padding::zeros, "only zeros can be the padding");
  Slides slides;
  Shape shape = x.extents();
  for (int d = 0; d < dimensions; ++d) {
    const Slide& slide = slides[3 - dimensions + d] = check_slide(call, window, d, window.size[d], window.size[d]);
    const Index more = slide.outputs_rounded_up(x.extent(2 + d));
    shape[2 + d] = out.rank() == x.rank() && out.extent(2 + d) == more ? more : slide.outputs(x.extent(2 + d));
    call.require(shape[2 + d] > 0, "the window leaves no output in dimension {}", 2 + d);
  }
  call.strided("out", out, {x.type()}, shape);
  call.writes("out");
  call.run_portable([&](const Launch& launch) { pool_omp(launch, {pooling, as_volume(x), slides, as_volume(out)}); });
}

void resize(Context& ctx, Interpolation interpolation, ConstView x, View out) {
  using enum Interpolation;
  Call call{ctx, "resize"};
  const int dimensions = check_grid(call, x);
  call.strided("out", out, {x.type()}, joined(part_of(x.extents(), 0, 2), repeated(dimensions, kAny)));
  call.require(x.size() > 0 || out.size() == 0, "x is empty");
  call.writes("out");
  ResizeCall r{as_volume(x), {}, as_volume(out)};
  for (int d = 0; d < 3; ++d) {
    const auto n = double(r.x.extent(2 + d)), m = double(r.out.extent(2 + d));
    if (n == m) continue;
    const Index taps = interpolation >= cubic_cells ? 4 : 2;
    r.spacings[d] = interpolation == nearest ? Spacing{n / m, kNudge}
                    : interpolation == linear_cells || interpolation == cubic_cells
                        ? Spacing{n / m, (n / m - 1) / 2, taps}
                        : Spacing{m > 1 ? (n - 1) / (m - 1) : 0, 0, taps};
  }
  call.run_portable([&](const Launch& launch) { resize_omp(launch, r); });
}

}  // namespace ferry
