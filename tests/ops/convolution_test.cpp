#include <ferry/convolution.hpp>

#include <cmath>
#include <random>

#include "support/permuted.hpp"

namespace ferry::test {
namespace {

struct Draw {
  Index operator()(Index low, Index high) { return low + Index(random() % (high - low + 1)); }
  std::mt19937_64 random;
};

void check_convolution(Context& ctx, Type type, const Shape& in, const Shape& taps, Index filters, const Window& w,
                       bool transposed, int variant) {
  Shape out = in, weights = in;
  out[1] = filters;
  weights[0] = transposed ? in[1] : filters, weights[1] = (transposed ? filters : in[1]) / w.groups;
  for (int d = 0; d < taps.rank(); ++d) {
    const Index reach = w.dilation[d] * (taps[d] - 1) + 1, room = in[2 + d] + 2 * w.padding[d] + w.extra[d] - reach;
    out[2 + d] = transposed ? (in[2 + d] - 1) * w.stride[d] - 2 * w.padding[d] + reach + w.extra[d]
                 : room < 0 ? 0
                            : room / w.stride[d] + 1;
    if (out[2 + d] <= 0) return;
    weights[2 + d] = taps[d];
  }
  const Array x = normal(type, in, Seed{1}), f = normal(type, weights, Seed{2}),
              bias = normal(type, {filters}, Seed{3});
  const int last = in.rank() - 1;
  const Permuted result{ctx, nans(type, out), 1, variant % 5 == 4 ? last : 1};
  const OnDevice biases{ctx, bias};
  const auto activation = Activation(variant % 6);
  (transposed ? convolve_transposed : convolve)(ctx, Permuted{ctx, x, 1, variant % 4 == 3 ? last : 1}, OnDevice{ctx, f},
                                                variant % 7 ? View{biases} : View{}, w, activation, result);
  CHECK(worst_ratio(result.download(),
                    reference::convolve(x, f, variant % 7 ? bias : Array{}, w, activation, out, transposed)) <= 1);
}

}  // namespace

TEST_CASE("convolutions of random geometry keep their bound", "[convolution]") {
  Context ctx = context();
  Draw draw{std::mt19937_64{1}};
  for (int trial = 0; trial < sized(240, 36); ++trial) {
    const int dimensions = int(draw(1, 3));
    const bool transposed = trial % 4 == 1;
    Window w{.groups = draw(0, 2) ? 1 : draw(2, 5), .mode = transposed ? Padding::zeros : Padding(draw(0, 3))};
    std::vector<Index> in{draw(1, 2), w.groups * draw(1, w.groups > 1 ? 2 : 5)}, taps;
    for (int d = 0; d < dimensions; ++d) {
      in.push_back(draw(1, dimensions == 1   ? sized(90, 30)
                           : dimensions == 2 ? 9
                                             : 3)),
          taps.push_back(draw(1, 5 - dimensions));
      w.stride[d] = draw(1, transposed && dimensions > 1 ? 2 : 3), w.dilation[d] = draw(1, 2),
      w.padding[d] = draw(0, transposed ? 1 : 3), w.extra[d] = draw(-1, 1);
    }
    CAPTURE(trial, in, taps, w.groups, w.stride, w.dilation, w.padding, w.extra, w.mode, transposed);
    check_convolution(ctx, std::array{Type::f64, Type::f32, Type::bf16}[trial % 3], Shape{in}, Shape{taps},
                      w.groups * draw(1, w.groups > 1 ? 2 : sized(11, 7)), w, transposed, trial);
  }
}

TEST_CASE("convolutions keep their bound across tiles, splits and panels", "[convolution][teams]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16);
  CAPTURE(type);
  Context ctx = context();
  const Window same{{}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {}, 1};
  Window grouped = same, up = same;
  grouped.groups = 2, grouped.mode = Padding::circular, up.stride = {2, 3};
  check_convolution(ctx, type, {2, 3, 5, 14}, {3, 2}, 67, same, false, 1);  // two tiles each way
  check_convolution(ctx, type, {1, 173, 5}, {3}, 9, same, false, 2);        // a long sum
  check_convolution(ctx, type, {1, 10, 2, 2, 3}, {2, 1, 3}, 18, grouped, false, 3);
  check_convolution(ctx, type, {1, 3, 3, 2}, {3, 2}, 8, up, true, 4);  // a phase with no tap
  if (is_emulated()) return;
  grouped.groups = 40;
  check_convolution(ctx, type, {2, 40, 6, 7}, {3, 3}, 40, grouped, false, 5);  // depthwise
  check_convolution(ctx, type, {1, 2, 400}, {301}, 3, same, false, 6);
  check_convolution(ctx, type, {1, 2, 9}, {2}, 801, same, false, 7);
}

TEST_CASE("pooling and resizing of random geometry keep their bounds", "[convolution]") {
  Context ctx = context();
  Draw draw{std::mt19937_64{2}};
  for (int trial = 0; trial < sized(180, 30); ++trial) {
    const Type type = std::array{Type::f64, Type::f32, Type::bf16}[trial % 3];
    const int dimensions = int(draw(1, 3));
    Window w;
    std::vector<Index> in{draw(1, 2), draw(1, 3)}, pooled = in, resized = in;
    for (int d = 0; d < dimensions; ++d) {
      const Index longest = dimensions == 1 ? 200 : d == 0 && dimensions == 2 ? sized(90, 9) : 6;
      w.size[d] = draw(1, 3), w.stride[d] = draw(1, 3), w.dilation[d] = draw(1, 2),
      w.padding[d] = draw(0, w.size[d] / 2);
      const Index reach = w.dilation[d] * (w.size[d] - 1) + 1;
      in.push_back(draw(reach, longest)), resized.push_back(draw(1, longest));
      const Index room = in.back() + 2 * w.padding[d] - reach, whole = room / w.stride[d] + 1;
      pooled.push_back(whole + (trial % 2 && room % w.stride[d] && whole * w.stride[d] < in.back() + w.padding[d]));
    }
    const auto pooling = Pooling(draw(0, 2));
    const auto interpolation = Interpolation(draw(0, 4));
    CAPTURE(trial, in, pooled, resized, w.size, w.stride, w.dilation, w.padding, pooling, interpolation);
    const Array x = normal(type, Shape{in}, Seed{1});
    const Permuted grid{ctx, x, 1, trial % 4 ? 1 : 2}, small{ctx, nans(type, Shape{pooled})},
        other{ctx, nans(type, Shape{resized}), 0, trial % 5 ? 0 : 2};
    pool(ctx, pooling, grid, w, small);
    CHECK(worst_ratio(small.download(), reference::pool(pooling, x, w, Shape{pooled})) <= 1);
    resize(ctx, interpolation, grid, other);
    CHECK(worst_ratio(other.download(), reference::resize(interpolation, x, Shape{resized})) <= 1);
  }
}

TEST_CASE("a NaN reaches the windows that hold it, and no others", "[convolution][edge]") {
  Context ctx = context();
  const OnDevice x{ctx, Array{Type::f32, {1, 1, 4}, {NAN, 1, 2, 3}}}, pooled{ctx, Array{Type::f32, {1, 1, 2}}};
  pool(ctx, Pooling::max, x, {.size = {2}}, pooled);
  CHECK(std::isnan(pooled.download().values[0]));
  CHECK(pooled.download().values[1] == 3);
  const OnDevice out{ctx, Array{Type::f32, {1, 8, 4}}};
  convolve(ctx, x, OnDevice{ctx, Array{Type::f32, {8, 1, 3}, 1.0}}, {}, {.padding = {1}}, Activation::identity, out);
  CHECK(std::isnan(out.download().values[1]));
  CHECK(out.download().values[3] == 5);
}

TEST_CASE("the operators on grids reject what their contracts forbid", "[convolution][arguments]") {
  Context ctx = context();
  const OnDevice x{ctx, Array{Type::f32, {1, 4, 5}}}, filters{ctx, Array{Type::f32, {6, 4, 3}}},
      out{ctx, Array{Type::f32, {1, 6, 3}}};
  const auto with = [&](const Window& window) { convolve(ctx, x, filters, {}, window, Activation::identity, out); };
  CHECK_THROWS_WITH(with({.padding = {1}}), Says("convolve: out has shape [1, 6, 3]; expected [1, 6, 5]"));
  CHECK_THROWS_WITH(with({.groups = 2}), Says("filters has shape [6, 4, 3]; expected [*, 2, *]"));
  CHECK_THROWS_WITH(with({.groups = 3}), Says("groups is 3"));
  CHECK_THROWS_WITH(with({.stride = {-1}}), Says("stride is -1"));
  CHECK_THROWS_WITH(with({.dilation = {3}}), Says("leaves no output"));
  CHECK_THROWS_WITH(convolve_transposed(ctx, out, filters, {}, {.mode = Padding::reflect}, Activation::identity, x),
                    Says("only zeros"));
  CHECK_THROWS_WITH(pool(ctx, Pooling::max, x, {}, out), Says("size is 0"));
  CHECK_THROWS_WITH(resize(ctx, Interpolation::nearest, x, out), Says("expected [1, 4, *]"));
  CHECK_THROWS_WITH(resize(ctx, Interpolation::nearest, x[0], out), Says("x has rank 2"));
}

}  // namespace ferry::test
