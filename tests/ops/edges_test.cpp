// What operators do under default settings, at the edges of sizes and values.
#include <ferry/elementwise.hpp>
#include <ferry/fused.hpp>
#include <ferry/linear.hpp>
#include <ferry/norm.hpp>

#include <cmath>
#include <set>

#include "support/device.hpp"

namespace ferry::test {

TEST_CASE("by default a product is as exact for many tokens as for one", "[linear]") {
  const Type type = GENERATE(Type::e4m3, Type::e2m1x2);
  const Index tokens = GENERATE(1, 9, sized<Index>(700, 100));
  CAPTURE(type, tokens);
  Context ctx = context();
  const Array x = normal(Type::bf16, {tokens, 128}, Seed{1});
  const Quantized w = weights(type, {32, 128}, Seed{2});
  const OnDevice out{ctx, nans(Type::f32, {tokens, 32})};
  linear(ctx, OnDevice{ctx, x}, WeightsOnDevice{ctx, w}, out);
  CHECK(ctx.last_kernel().tuned == ctx.has_tuned_kernels());
  CHECK(reference::worst_row_error(out.download(), reference::linear(x, reference::dequantize(w)).values) <= 0x1p-7);
}

TEST_CASE("a router in f32 has a tuned product, which keeps all its bits", "[linear][tuned]") {
  const auto [tokens, rows, columns] = GENERATE(table<Index, Index, Index>({{1, 3, 8}, {6, 9, 2056}}));
  CAPTURE(tokens, rows, columns);
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const Array x = normal(Type::bf16, {tokens, columns}, Seed{1}), w = normal(Type::f32, {rows, columns}, Seed{2});
  const OnDevice out{ctx, nans(Type::f32, {tokens, rows}), 1};
  linear(ctx, OnDevice{ctx, x, 8}, {OnDevice{ctx, w, 4}}, out);
  CHECK(worst_ratio(out.download(), reference::linear(x, w)) <= 1);
}

// Every workgroup reads the same weights, so a bulk copy into a slot that was given back too soon lands at once.
TEST_CASE("a short matrix and many tokens give the same bits every time", "[linear][tuned][long]") {
  const Type type = GENERATE(Type::bf16, Type::e4m3, Type::e2m1x2);
  CAPTURE(type);
  Context ctx = context();
  skip_if_emulated();
  choose_tuned(ctx, Activations::wide);
  const WeightsOnDevice gate{ctx, weights(type, {128, 6144}, Seed{1})}, up{ctx, weights(type, {128, 6144}, Seed{2})};
  const WeightsOnDevice down{ctx, weights(type, {8, 128}, Seed{3})};
  const OnDevice x{ctx, normal(Type::bf16, {4096, 6144}, Seed{4})}, out{ctx, nans(Type::bf16, {4096, 8})};
  std::set<std::vector<std::byte>> results;
  for (int call = 0; call < 2000; ++call) mlp(ctx, x, {gate, up, down}, out), results.insert(out.bytes());
  CHECK(results.size() == 1);
}

TEST_CASE("the norms are right where the squares overflow", "[norm]") {
  const auto [type, size] =
      GENERATE(table<Type, double>({{Type::f32, 1e20}, {Type::f32, 1e37}, {Type::bf16, 1e30}, {Type::f64, 1e200}}));
  const Index hidden = GENERATE(8, 1032);
  CAPTURE(type, size, hidden);
  skip_f64_on_vulkan(type);
  Context ctx = context();
  // A norm does not change with the size of its input, but for eps. The second row is of the usual size.
  Array x = normal(type, {2, hidden}, Seed{1});
  const Array gain = normal(type, {hidden}, Seed{2}), zeros{type, {hidden}};
  const auto rms = reference::rms_norm(x, gain, 1e-12).values,
             layer = reference::layer_norm(x, gain, zeros, 1e-12).values;
  for (Index j = 0; j < hidden; ++j) x.at(0, j) *= std::exp2(std::floor(std::log2(size)));
  const OnDevice in{ctx, x}, gains{ctx, gain}, out{ctx, nans(type, x.shape)};
  const double bound = type == Type::bf16 ? 0x1p-8 : 1e-5;
  rms_norm(ctx, in, gains, 1e-12, out);
  CHECK(reference::worst_row_error(out.download(), rms) <= bound);
  add_rms_norm(ctx, in, OnDevice{ctx, Array{type, x.shape}}, gains, 1e-12, out);
  CHECK(reference::worst_row_error(out.download(), rms) <= bound);
  layer_norm(ctx, in, gains, OnDevice{ctx, zeros}, 1e-12, out);
  CHECK(reference::worst_row_error(out.download(), layer) <= bound);
}

TEST_CASE("rows of no width need no work", "[elementwise]") {
  Context ctx = context();
  const OnDevice held{ctx, Array{Type::bf16, {3, 8}, 7.0}};
  const View none = held.slice(1, 0, 0);
  swiglu(ctx, none, none, none);
  bias_activate(ctx, none, {}, Activation::identity, none);
  CHECK(held.download().values == std::vector(24, 7.0));
}

TEST_CASE("a filter without a temperature samples", "[sampling]") {
  const Sampling sampling = GENERATE(Sampling{.top_k = 4}, Sampling{.top_p = 0.9f}, Sampling{.min_p = 0.1f});
  Context ctx = context();
  const OnDevice ids{ctx, nans(Type::i32, {16})}, counters{ctx, list(shuffled(16, Seed{1}), Type::i64)};
  sample(ctx, OnDevice{ctx, Array{Type::f32, {16, 4}}}, sampling, counters, ids);
  const std::vector<double> drawn = ids.download().values;
  CHECK(std::set(drawn.begin(), drawn.end()).size() > 1);
}

}  // namespace ferry::test
