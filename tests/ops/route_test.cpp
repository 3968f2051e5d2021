#include <ferry/moe.hpp>

#include <cmath>

#include "support/device.hpp"

namespace ferry::test {
namespace {

std::pair<Array, Array> routed(Context& ctx, const Array& logits, const Array& bias, Routing routing, Index k) {
  const OnDevice ids{ctx, nans(Type::i32, {logits.rows(), k})}, weights{ctx, nans(Type::f32, ids.extents())};
  std::optional<OnDevice> bias_on_device;
  if (bias.size() > 0) routing.bias = bias_on_device.emplace(ctx, bias);
  route(ctx, OnDevice{ctx, logits, 3}, routing, ids, weights);
  return {ids.download(), weights.download()};
}

}  // namespace

TEST_CASE("route chooses as a sort does, in each of its forms", "[moe]") {
  struct Form {
    const char* name;
    Index experts, k;
    Routing routing;
  };
  const Form form = GENERATE(Form{"GLM-5", 256, 8, {Scoring::sigmoid, {}, 1, 1, true, 2.5f}},
                             Form{"DeepSeek-V3", 256, 8, {Scoring::sigmoid, {}, 8, 4, true, 2.5f}},
                             Form{"DeepSeek-V4", 384, 6, {Scoring::sqrt_softplus, {}, 1, 1, true, 2.5f}},
                             Form{"DeepSeek-V2", 160, 6, {Scoring::softmax, {}, 8, 3, false, 16.0f}},
                             Form{"DeepSeek-V2-Lite", 64, 6, {Scoring::softmax, {}, 1, 1, false, 1.0f}},
                             Form{"groups of one", 7, 2, {Scoring::sigmoid, {}, 7, 3, false, 1.0f}},
                             Form{"64 groups", 512, 32, {Scoring::sigmoid, {}, 64, 40, true, 1.0f}},
                             Form{"more than a wave chosen", 71, 71, {Scoring::softmax, {}, 1, 1, true, 1.0f}});
  const Type type = GENERATE(Type::f32, Type::bf16);
  CAPTURE(form.name, type);
  Context ctx = context();
  const Array logits = normal(type, {9, form.experts}, Seed{1});
  const bool biased = form.routing.scoring != Scoring::softmax;
  const Array bias = biased ? normal(Type::f32, {form.experts}, Seed{2}, 0.1) : Array{};
  const reference::Route expected = reference::route(logits, bias, form.routing, form.k);
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(form.k > 32 ? Kernels::automatic : kernels);
    const auto [ids, weights] = routed(ctx, logits, bias, form.routing, form.k);
    CHECK(ids.values == expected.ids);
    CHECK(worst_ratio(weights, expected.weights) <= 1);
  }
}

TEST_CASE("route appends the shared experts, with the weight 1", "[moe]") {
  const Array logits = normal(Type::f32, {3, 40}, Seed{1});
  Context ctx = context();
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(kernels);
    const auto [alone_ids, alone_weights] = routed(ctx, logits, {}, {.scale = 2.5f}, 4);
    const auto [ids, weights] = routed(ctx, logits, {}, {.scale = 2.5f, .shared = 2}, 6);
    for (Index i = 0; i < 3 * 6; ++i) {
      const Index t = i / 6, j = i % 6;
      CHECK(ids.at(t, j) == (j < 4 ? alone_ids.at(t, j) : double(36 + j)));
      CHECK(weights.at(t, j) == (j < 4 ? alone_weights.at(t, j) : 1));
    }
  }
  CHECK_THROWS_WITH(routed(ctx, logits, {}, {.shared = 3}, 2), Says("shared is 3"));
}

TEST_CASE("route counts NaN as -infinity", "[moe][edge]") {
  const Scoring scoring = GENERATE(Scoring::sigmoid, Scoring::softmax, Scoring::sqrt_softplus);
  Array logits = nans(Type::f32, {3, 256});
  for (Index e = 0; e < 256; ++e) logits.at(1, e) = -HUGE_VAL, logits.at(2, e) = e < 255 ? e / 256.0 : NAN;
  Context ctx = context();
  ctx.set_kernels(GENERATE(Kernels::portable, Kernels::automatic));
  const auto [ids, weights] = routed(ctx, logits, Array{Type::f32, {256}}, {scoring}, 8);
  for (const Index row : {0, 1}) {
    CHECK(ids[row].values == std::vector<double>{0, 1, 2, 3, 4, 5, 6, 7});
    CHECK(weights[row].values == std::vector<double>(8));
  }
  CHECK(ids[2].values == std::vector<double>{254, 253, 252, 251, 250, 249, 248, 247});
  for (const double weight : weights[2].values) CHECK(std::abs(weight - 0.125) < 0.01);
}

TEST_CASE("route keeps a tiny score under a large bias, and gives ties to the lower expert", "[moe]") {
  const Array logits = Array{Type::f32, {1, 4}, std::vector{-18.0, -19.0, -20.0, -17.0}};
  Context ctx = context();
  ctx.set_kernels(GENERATE(Kernels::portable, Kernels::automatic));
  const auto [ids, weights] = routed(ctx, logits, Array{Type::f32, {4}, 12.0}, {}, 2);
  CHECK(ids.values == std::vector<double>{0, 1});
  CHECK(std::abs(weights.values[0] - 1 / (1 + std::exp(-1.0))) < 1e-6);
}

}  // namespace ferry::test
