#include <ferry/moe.hpp>

#include <cmath>

#include "support/device.hpp"

namespace ferry::test {
namespace {

// The contract's relative error of a row.
double tolerance(Type type) { return type == Type::f32 ? 0x1p-18 : 0x1p-7; }

struct Layer {
  Layer(Type type, Index count, Index hidden, Index inner)
      : gate(weights(type, {count, inner, hidden}, Seed{11})),
        up(weights(type, {count, inner, hidden}, Seed{12})),
        down(weights(type, {count, hidden, inner}, Seed{13})) {}

  std::vector<double> expected(const Array& x, const Array& ids) const {
    const Array g = reference::dequantize(gate), u = reference::dequantize(up), d = reference::dequantize(down);
    std::vector<double> rows(ids.size() * x.columns());
    for (Index e = 0; e < g.shape[0]; ++e) {
      const Array g_e = g[e], u_e = u[e], d_e = d[e];
      for (Index i = 0; i < ids.size(); ++i) {
        if (ids.values[i] != double(e)) continue;
        const std::vector<double> row = reference::expert(x[i / ids.columns()], g_e, u_e, d_e);
        std::copy(row.begin(), row.end(), rows.begin() + i * x.columns());
      }
    }
    return rows;
  }

  // Runs every kernel that there is `calls` times, and requires the same bits of each call.
  std::vector<Array> run(Context& ctx, const Array& x, const Array& ids, int calls = 1) const {
    const WeightsOnDevice g{ctx, gate}, u{ctx, up, 16}, d{ctx, down};
    const OnDevice input{ctx, x, 8}, chosen{ctx, ids};
    const bool has_format =
        g.values.type() == Type::bf16 || g.values.type() == Type::e4m3 || g.values.type() == Type::e2m1x2;
    const bool tunable = is_vulkan() || (x.type == Type::bf16 && x.columns() % 32 == 0 && has_format);
    std::vector<Array> results;
    ctx.set_activations(Activations::wide);
    for (const Kernels kernels : kernel_choices(ctx)) {
      ctx.set_kernels(kernels == Kernels::tuned && !tunable ? Kernels::automatic : kernels);
      std::vector<std::byte> first;
      for (int call = 0; call < calls; ++call) {
        const OnDevice out{ctx, nans(x.type, {ids.rows(), ids.columns(), x.columns()})};
        experts(ctx, input, chosen, {g, u, d}, out);
        if (call == 0) first = out.bytes(), results.push_back(out.download());
        REQUIRE((out.bytes() == first));
      }
      if (x.size() > 0) CHECK(ctx.last_kernel().tuned == (kernels == Kernels::tuned && tunable));
    }
    return results;
  }

  Quantized gate, up, down;
};

}  // namespace

TEST_CASE("experts keeps its error bound", "[moe]") {
  const Type weight_type = GENERATE(Type::f32, Type::bf16, Type::f16, Type::e4m3, Type::e4m3_fnuz, Type::e2m1x2);
  const Type type = GENERATE(Type::f32, Type::bf16);
  struct Sizes {
    Index tokens, k, hidden, inner;
  };
  // One token; several tiles an expert, with ragged blocks and stages; sizes that divide by nothing; no token.
  Sizes sizes = GENERATE(Sizes{1, 3, 64, 32}, Sizes{37, 2, 288, 160}, Sizes{3, 2, 67, 45}, Sizes{0, 2, 32, 32});
  if (weight_type == Type::e2m1x2 && sizes.hidden % 32 != 0) sizes = {3, 2, 96, 96};
  CAPTURE(weight_type, type, sizes.tokens, sizes.hidden);
  Context ctx = context();
  const Layer layer{weight_type, 3, sizes.hidden, sizes.inner};
  const Array x = normal(type, {sizes.tokens, sizes.hidden}, Seed{1});
  const Array ids = integers({sizes.tokens, sizes.k}, Seed{2}, 0, 3);
  const std::vector<double> expected = layer.expected(x, ids);
  for (const Array& out : layer.run(ctx, x, ids)) CHECK(reference::worst_row_error(out, expected) <= tolerance(type));
}

TEST_CASE("experts is right where waves share long rows", "[moe]") {
  const Type weight_type = GENERATE(Type::bf16, Type::e4m3, Type::e2m1x2);
  const auto [hidden, inner] = GENERATE(std::pair<Index, Index>{4384, 32}, std::pair<Index, Index>{96, 2336});
  CAPTURE(weight_type, hidden, inner);
  Context ctx = context();
  const Layer layer{weight_type, 2, hidden, inner};
  const Array x = normal(Type::bf16, {3, hidden}, Seed{1}), ids = Array{Type::i32, {3, 1}, std::vector{1.0, 0.0, 1.0}};
  const std::vector<double> expected = layer.expected(x, ids);
  for (const Array& out : layer.run(ctx, x, ids)) CHECK(reference::worst_row_error(out, expected) <= 0x1p-7);
}

TEST_CASE("experts is right where the inner width is several runs of 128", "[moe][tuned]") {
  const Index tokens = GENERATE(1, 30, 150), hidden = 256, inner = 512;
  CAPTURE(tokens);
  skip_if_emulated();
  Context ctx = context();
  const Layer layer{Type::e2m1x2, 3, hidden, inner};
  const Array x = normal(Type::bf16, {tokens, hidden}, Seed{1}), ids = integers({tokens, 2}, Seed{2}, 0, 3);
  const std::vector<double> expected = layer.expected(x, ids);
  for (const Array& out : layer.run(ctx, x, ids)) CHECK(reference::worst_row_error(out, expected) <= 0x1p-7);
}

TEST_CASE("experts is right with all tokens on the same experts, in each width of activations", "[moe][tuned]") {
  const auto [gate_type, down_type] = GENERATE(std::pair{Type::e2m1x2, Type::e2m1x2}, std::pair{Type::e4m3, Type::bf16},
                                               std::pair{Type::bf16, Type::e4m3});
  const Activations activations = GENERATE(Activations::wide, Activations::fp8);
  const Index tokens = GENERATE(1, sized(200, 27)), hidden = sized(384, 128), inner = 128;
  const bool fp8 = activations == Activations::fp8;
  CAPTURE(gate_type, down_type, fp8, tokens);
  Context ctx = context();
  choose_tuned(ctx, activations);
  Layer layer{gate_type, 4, hidden, inner};
  layer.down = weights(down_type, {4, hidden, inner}, Seed{13});
  const Array x = normal(Type::bf16, {tokens, hidden}, Seed{1});
  Array ids{Type::i32, {tokens, 2}, 3.0};
  for (Index t = 0; t < tokens; ++t) ids.at(t, t % 2) = t % 13 == 12 ? -1 : 1;
  const OnDevice out{ctx, nans(Type::bf16, {tokens, 2, hidden})};

  experts(ctx, OnDevice{ctx, x, 8}, OnDevice{ctx, ids},
          {WeightsOnDevice{ctx, layer.gate}, WeightsOnDevice{ctx, layer.up, 16}, WeightsOnDevice{ctx, layer.down}},
          out);

  CHECK(ctx.last_kernel().fp8_activations == fp8);
  CHECK(reference::worst_row_error(out.download(), layer.expected(x, ids)) <= (fp8 ? 0x1p-3 : 0x1p-7));
}

TEST_CASE("an id outside the experts adds nothing", "[moe][edge]") {
  const Type weight_type = GENERATE(Type::bf16, Type::e4m3, Type::e2m1x2);
  Context ctx = context();
  const Layer layer{weight_type, 8, 64, 32};
  const Array x = normal(Type::bf16, {4, 64}, Seed{1}), mix = normal(Type::f32, {4, 2}, Seed{2});
  const Array ids{Type::i32, {4, 2}, std::vector<double>{0, -1, -1, -1, 8, 3, 2, 5}};
  for (const Array& y : layer.run(ctx, x, ids)) {
    CHECK(reference::worst_row_error(y, layer.expected(x, ids)) <= 0x1p-7);
    const OnDevice out{ctx, nans(Type::bf16, x.shape)};
    weighted_sum(ctx, OnDevice{ctx, y}, OnDevice{ctx, mix}, {}, out);
    CHECK(out.download()[1].values == std::vector<double>(64));
  }
}

TEST_CASE("weights of minus zero give zero", "[moe][edge]") {
  const Type weight_type = GENERATE(Type::e4m3, Type::e2m1x2);
  Context ctx = context();
  Layer layer{weight_type, 1, 128, 128};
  for (Quantized* matrix : {&layer.gate, &layer.up, &layer.down})
    matrix->values = Array{weight_type, matrix->values.shape, -0.0};
  REQUIRE(layer.gate.values.bytes()[0] == std::byte(weight_type == Type::e4m3 ? 0x80 : 0x88));
  for (const Array& out : layer.run(ctx, Array{Type::bf16, {1, 128}, 1.0}, Array{Type::i32, {1, 1}}))
    CHECK(out.values == std::vector<double>(128));
}

TEST_CASE("experts takes MXFP4 scales far from 1", "[moe]") {
  Context ctx = context();
  Layer layer{Type::e2m1x2, 1, 64, 32};
  for (double& scale : layer.up.scales.values) scale *= 0x1p60;
  for (double& scale : layer.down.scales.values) scale *= 0x1p-70;
  const Array x = normal(Type::bf16, {2, 64}, Seed{1}), ids{Type::i32, {2, 1}};
  for (const Array& out : layer.run(ctx, x, ids))
    CHECK(reference::worst_row_error(out, layer.expected(x, ids)) <= 0x1p-7);
}

TEST_CASE("experts gives the same bits every call", "[moe][edge]") {
  Context ctx = context();
  const Index hidden = sized(1024, 1536), count = sized(8, 2), k = sized(4, 1);  // emulated rows are still split
  const Layer layer{Type::e2m1x2, count, hidden, sized(512, 32)};
  const Array x = normal(Type::bf16, {4, hidden}, Seed{1}), ids = integers({4, k}, Seed{2}, 0, int(count));
  const std::vector<double> expected = layer.expected(x, ids);
  for (const Array& out : layer.run(ctx, x, ids, 20)) CHECK(reference::worst_row_error(out, expected) <= 0x1p-7);
}

TEST_CASE("weighted_sum keeps its error bound, and its bits", "[moe][edge]") {
  const Type type = GENERATE(Type::f32, Type::bf16), out_type = GENERATE(Type::f32, Type::bf16);
  const Index k = GENERATE(0, 9), hidden = GENERATE(13, 1032);
  const bool add = GENERATE(false, true);
  CAPTURE(type, out_type, k, hidden, add);
  Context ctx = context();
  const Array y = normal(type, {3, k, hidden}, Seed{1}), mix = normal(Type::f32, {3, k}, Seed{2});
  const Array addend = add ? normal(out_type, {3, hidden}, Seed{3}) : Array{};
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(kernels);
    const auto sum = [&] {
      const OnDevice out{ctx, add ? addend : nans(out_type, {3, hidden}), 8};
      weighted_sum(ctx, OnDevice{ctx, y}, OnDevice{ctx, mix}, add ? View{out} : View{}, out);
      return out.download();
    };
    CHECK(worst_ratio(sum(), reference::weighted_sum(y, mix, addend)) <= 1);
    CHECK(sum().values == sum().values);
  }
}

}  // namespace ferry::test
