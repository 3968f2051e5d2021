#include <ferry/norm.hpp>

#include "support/permuted.hpp"

namespace ferry::test {

TEST_CASE("the RMS norms keep their error bound", "[norm]") {
  const auto [type, stream_type] =
      GENERATE(std::pair{Type::f32, Type::f32}, std::pair{Type::bf16, Type::bf16}, std::pair{Type::bf16, Type::f32});
  const Index tokens = GENERATE(0, 1, 11);
  const Index hidden = GENERATE(1, 63, 65, 2349, 6144);  // either side of a wave; every kind of tail; a real width
  const double size = tokens == 1 ? 1e-3 : 1;            // at 1e-3, eps outweighs the mean square
  const Index padding = hidden == 2349 ? 3 : 0;          // which aligns its rows
  CAPTURE(type, stream_type, tokens, hidden);
  Context ctx = context();
  const float eps = 1e-5f;
  const Array x = normal(type, {tokens, hidden}, Seed{1}, size), gain = normal(type, {hidden}, Seed{3});
  const Array before = normal(stream_type, x.shape, Seed{2}, size);
  const OnDevice residual{ctx, before, padding}, out{ctx, nans(type, x.shape), padding};

  add_rms_norm(ctx, OnDevice{ctx, x, padding}, residual, OnDevice{ctx, gain}, eps, out);
  const Array stored = residual.download();
  CHECK(worst_ratio(stored, reference::add(before, x)) <= 1);
  CHECK(worst_ratio(out.download(), reference::rms_norm(stored, gain, eps)) <= 1);

  const OnDevice in_place{ctx, x, padding};
  rms_norm(ctx, in_place, OnDevice{ctx, gain}, eps, in_place);
  CHECK(worst_ratio(in_place.download(), reference::rms_norm(x, gain, eps)) <= 1);
}

TEST_CASE("add_rms_norm reaches every row when waves take several", "[norm][long]") {
  Context ctx = context();
  const Array x = normal(Type::bf16, {6000, 8}, Seed{1}), gain = normal(Type::bf16, {8}, Seed{2});
  const OnDevice residual{ctx, Array{Type::bf16, x.shape}}, in_place{ctx, x};
  add_rms_norm(ctx, in_place, residual, OnDevice{ctx, gain}, 1e-6f, in_place);
  CHECK(worst_ratio(in_place.download(), reference::rms_norm(x, gain, 1e-6f)) <= 1);
}

TEST_CASE("the norms take f64, with eps as given", "[norm]") {
  skip_on_vulkan("f64");
  const Index hidden = GENERATE(1, 65, 700);
  const double eps = 1e-6;  // which outweighs the mean square, and is no f32
  const Array x = normal(Type::f64, {3, hidden}, Seed{1}, 1e-3), before = normal(Type::f64, x.shape, Seed{2}, 1e-3);
  const Array gain = normal(Type::f64, {hidden}, Seed{3}), bias = normal(Type::f64, {hidden}, Seed{4});
  Context ctx = context();
  const OnDevice rows{ctx, x, 1}, residual{ctx, before, 2}, gains{ctx, gain}, out{ctx, nans(Type::f64, x.shape), 3};
  const auto ratio = [&](const reference::Bounded& in_f32) { return worst_ratio(out.download(), in_f32) * 0x1p29; };
  rms_norm(ctx, rows, gains, eps, out);
  CHECK(ratio(reference::rms_norm(x, gain, eps)) <= 1);
  layer_norm(ctx, rows, gains, OnDevice{ctx, bias}, eps, out);
  CHECK(ratio(reference::layer_norm(x, gain, bias, eps)) <= 1);
  add_rms_norm(ctx, rows, residual, gains, eps, out);
  CHECK(residual.download().values == reference::add(before, x).values);
  CHECK(ratio(reference::rms_norm(residual.download(), gain, eps)) <= 1);
}

TEST_CASE("layer_norm keeps its error bound", "[norm]") {
  const Type type = GENERATE(Type::f32, Type::bf16);
  const Index hidden = GENERATE(1, 65, 128, 1029);
  const double mean = GENERATE(0.0, 100.0);  // a variance from the mean square would lose the second
  CAPTURE(type, hidden, mean);
  Context ctx = context();
  Array x = normal(type, {5, hidden}, Seed{1});
  for (double& value : x.values) value = reference::round_to(type, value + mean);
  const Array gain = normal(type, {hidden}, Seed{2}), bias = normal(type, {hidden}, Seed{3});
  const OnDevice out{ctx, nans(type, x.shape), 8};
  layer_norm(ctx, OnDevice{ctx, x}, OnDevice{ctx, gain}, OnDevice{ctx, bias}, 1e-6f, out);
  CHECK(worst_ratio(out.download(), reference::layer_norm(x, gain, bias, 1e-6f)) <= 1);
}

TEST_CASE("group, instance and batch norms keep their bound, far from 0 and where squares overflow fp32",
          "[channels]") {
  skip_on_vulkan("norms of channels");
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16);
  const Shape shape = GENERATE(Shape{3, 6}, Shape{2, 6, 5, 7}, Shape{1, 6, sized(3000, 1500)});
  const auto [size, centre] = GENERATE(std::pair{1.0, 100.0}, std::pair{1e25, 0.0});
  CAPTURE(type, shape.rank(), size);
  Array x = normal(type, shape, Seed{1}, size), variance = normal(type, {6}, Seed{5});
  for (double& v : x.values) v = reference::round_to(type, v + centre);
  for (double& v : variance.values) v = std::abs(v);
  const Array gain = normal(type, {6}, Seed{2}), bias = normal(type, {6}, Seed{3}), mean = normal(type, {6}, Seed{4});
  Context ctx = context();
  const Permuted in{ctx, x, 1, centre > 0 ? 1 : shape.rank() - 1}, out{ctx, nans(type, shape)};
  const OnDevice gains{ctx, gain}, biases{ctx, bias};
  group_norm(ctx, in, 2, gains, biases, 1e-5, out);
  CHECK(worst_ratio(out.download(), reference::group_norm(x, 2, gain, bias, 1e-5)) <= 1);
  batch_norm(ctx, in, OnDevice{ctx, mean}, OnDevice{ctx, variance}, gains, biases, 1e-5, out);
  CHECK(worst_ratio(out.download(), reference::batch_norm(x, mean, variance, gain, bias, 1e-5)) <= 1);
  instance_norm(ctx, in, {}, {}, 1e-5, in);
  CHECK(worst_ratio(in.download(), reference::group_norm(x, 6, {}, {}, 1e-5)) <= 1);
  CHECK_THROWS_WITH(group_norm(ctx, in, 4, {}, {}, 1e-5, out),
                    Says("groups is 4; expected a divisor of the 6 channels"));
}

}  // namespace ferry::test
