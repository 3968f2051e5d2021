#include <ferry/linear.hpp>

#include <cmath>

#include "support/device.hpp"

namespace ferry::test {
namespace {

auto weight_types() {
  return Catch::Generators::values({Type::f32, Type::bf16, Type::f16, Type::e4m3, Type::e4m3_fnuz, Type::e2m1x2});
}

// tuned_product_test.cpp has the other kernels.
Context portable_context() {
  Context ctx = context();
  ctx.set_kernels(Kernels::portable);
  return ctx;
}

Index columns_for(Type type, Index columns) { return type == Type::e2m1x2 ? (columns + 31) / 32 * 32 : columns; }

}  // namespace

TEST_CASE("linear keeps its error bound", "[linear][portable]") {
  const Type weight_type = GENERATE(weight_types()), type = GENERATE(Type::f32, Type::bf16);
  struct Sizes {
    Index tokens, rows, columns, padding;
  };
  // Every size of token tile; ragged FP8 blocks; rows that are aligned, aligned with a tail, and not aligned; nothing.
  const Sizes sizes = GENERATE(Sizes{1, 131, 1312, 0}, Sizes{2, 7, 2080, 16}, Sizes{7, 37, 293, 11}, Sizes{5, 1, 33, 1},
                               Sizes{1, 9, 293, 11}, Sizes{1, 5, 2339, 0}, Sizes{1, 70, 96, 0}, Sizes{0, 4, 32, 0},
                               Sizes{3, 0, 32, 0}, Sizes{3, 4, 0, 0});
  CAPTURE(weight_type, type, sizes.tokens, sizes.rows, sizes.columns);
  const Index columns = columns_for(weight_type, sizes.columns);
  Context ctx = portable_context();
  const Array x = normal(type, {sizes.tokens, columns}, Seed{1});
  const Quantized w = weights(weight_type, {sizes.rows, columns}, Seed{2});
  for (const Type out_type : {Type::f32, Type::bf16}) {
    const OnDevice out{ctx, nans(out_type, {sizes.tokens, sizes.rows}), 1};
    linear(ctx, OnDevice{ctx, x, sizes.padding}, WeightsOnDevice{ctx, w, sizes.padding}, out);
    CHECK(worst_ratio(out.download(), reference::linear(x, reference::dequantize(w))) <= 1);
  }
}

TEST_CASE("products on the matrix units keep the bound, alone and in groups", "[linear][portable][teams]") {
  const Type type = GENERATE(Type::bf16, Type::e4m3, Type::e4m3_fnuz, Type::e2m1x2);
  // Both tiles of tokens; ragged panels and stages; columns that are split.
  const auto [tokens, rows, columns] = GENERATE(std::array<Index, 3>{18, 70, 160}, std::array<Index, 3>{9, 20, 1120},
                                                std::array<Index, 3>{sized(700, 130), 260, 96});
  CAPTURE(type, tokens, rows, columns);
  Context ctx = portable_context();
  const Array x = normal(Type::bf16, {tokens, columns}, Seed{1}), groups = integers({tokens}, Seed{3}, -1, 2);
  const Quantized w = weights(type, {2, rows, columns}, Seed{2}, {16, 128});
  const Array values = reference::dequantize(w);
  const OnDevice in{ctx, x, 8}, out{ctx, nans(Type::f32, {tokens, rows}), 1};
  const WeightsOnDevice stack{ctx, w};
  Weights first = stack;
  first.values = stack.values[0], first.scales = stack.scales ? stack.scales[0] : ConstView{};
  linear(ctx, in, first, out);
  const reference::Bounded each[] = {reference::linear(x, values[0]), reference::linear(x, values[1])};
  CHECK(worst_ratio(out.download(), each[0]) <= 1);

  reference::Bounded mixed = each[0];
  for (Index i = 0; i < tokens * rows; ++i) {
    const int group = int(groups.values[i / rows]);
    mixed.values[i] = group < 0 ? 0 : each[group].values[i], mixed.bounds[i] = group < 0 ? 0 : each[group].bounds[i];
  }
  grouped_linear(ctx, in, OnDevice{ctx, groups}, stack, out);
  CHECK(worst_ratio(out.download(), mixed) <= 1);
}

TEST_CASE("linear is right where a wave takes many rows", "[linear][portable]") {
  const Index tokens = GENERATE(170, 340, 700);  // on a large GPU: 16, 8 and 8 lanes a row
  Context ctx = portable_context();
  const Array x = normal(Type::bf16, {tokens, 136}, Seed{1});
  const Quantized w = weights(Type::f16, {ctx.info().wave_width > 1 ? 1603 : 19, 136}, Seed{2});
  const OnDevice out{ctx, nans(Type::f32, {tokens, w.values.rows()})};
  linear(ctx, OnDevice{ctx, x}, WeightsOnDevice{ctx, w}, out);
  CHECK(worst_ratio(out.download(), reference::linear(x, w.values)) <= 1);
}

TEST_CASE("linear reads every finite weight code exactly", "[linear][portable]") {
  const Type type = GENERATE(Type::f16, Type::e4m3, Type::e4m3_fnuz, Type::e2m1x2);
  const Index padding = GENERATE(0, 1);  // the wide loop, and the other
  CAPTURE(type, padding);
  const Index codes = type == Type::e2m1x2 ? 16 : 1 << 8 * size_of(type), rows = std::max<Index>(codes / 32, 16);
  Quantized w = weights(type, {rows, 32}, Seed{1}, {1, 16});
  for (Index i = 0; i < w.values.size(); ++i) {
    const double value = reference::decode(type, (i + (type == Type::e2m1x2 ? i / 32 : 0)) % codes);
    w.values.values[i] = std::isfinite(value) ? value : 0;
  }
  Array identity{Type::f32, {32, 32}};
  for (Index i = 0; i < 32; ++i) identity.at(i, i) = 1;
  Context ctx = portable_context();
  const OnDevice out{ctx, nans(Type::f32, {32, rows})};
  linear(ctx, OnDevice{ctx, identity}, WeightsOnDevice{ctx, w, padding}, out);
  CHECK(out.download().values == list(reference::linear(identity, reference::dequantize(w)).values, Type::f32).values);
}

TEST_CASE("batched_linear takes heads as its batch", "[linear][portable]") {
  const Type weight_type = GENERATE(weight_types()), type = GENERATE(Type::f32, Type::bf16);
  CAPTURE(weight_type, type);
  const Index tokens = GENERATE(1, 5), heads = 3, rows = 21, columns = 96;
  Context ctx = portable_context();
  const Array x = normal(type, {tokens, heads, columns}, Seed{1});
  const Quantized w = weights(weight_type, {heads, rows, columns}, Seed{2}, {8, 32});
  const OnDevice out{ctx, nans(type, {tokens, heads, rows}), 3};
  batched_linear(ctx, OnDevice{ctx, x, 8}.transpose(0, 1), WeightsOnDevice{ctx, w}, out.transpose(0, 1));

  const Array wide = reference::dequantize(w);
  reference::Bounded expected;
  for (Index i = 0; i < tokens * heads; ++i)
    expected.append(reference::linear(x[i / heads][i % heads], wide[i % heads]));
  CHECK(worst_ratio(out.download(), expected) <= 1);
}

TEST_CASE("grouped_linear gives each token its own matrix, or zeros", "[linear][portable]") {
  const Type weight_type = GENERATE(weight_types()), type = GENERATE(Type::f32, Type::bf16);
  const Index tokens = GENERATE(0, 3, 75, 400);  // 75 is more than a wave; 400 gives groups several of the host's tiles
  CAPTURE(weight_type, type, tokens);
  const Index count = 5, rows = 29, columns = tokens > 75 ? 32 : 160;
  Context ctx = portable_context();
  const Array x = normal(type, {tokens, columns}, Seed{1}), groups = integers({tokens}, Seed{3}, -1, count + 1);
  const Quantized w = weights(weight_type, {count, rows, columns}, Seed{2});
  const OnDevice out{ctx, nans(type, {tokens, rows}), 2};
  grouped_linear(ctx, OnDevice{ctx, x}, OnDevice{ctx, groups}, WeightsOnDevice{ctx, w, 16}, out);

  const Array wide = reference::dequantize(w);
  reference::Bounded expected;
  for (Index t = 0; t < tokens; ++t) {
    const auto group = Index(groups.values[t]);
    expected.append(group >= 0 && group < count ? reference::linear(x[t], wide[group]) : reference::Bounded{rows});
  }
  CHECK(worst_ratio(out.download(), expected) <= 1);
}

}  // namespace ferry::test
