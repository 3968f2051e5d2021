#include <ferry/fused.hpp>
#include <ferry/linear.hpp>
#include <ferry/norm.hpp>

#include <cmath>

#include "support/device.hpp"

namespace ferry::test {
namespace {

constexpr float kNormEps = 1e-5f;

// With each kind of kernel. f32 has no tuned one.
void with_each_kernel(Type type, const std::function<void(Context&)>& check) {
  Context ctx = context();
  ctx.set_activations(Activations::wide);
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(kernels == Kernels::tuned && type == Type::f32 ? Kernels::automatic : kernels);
    check(ctx);
  }
}

}  // namespace

TEST_CASE("sum_rms_norm keeps its error bound", "[fused_step]") {
  const auto [type, stream_type] =
      GENERATE(std::pair{Type::f32, Type::f32}, std::pair{Type::bf16, Type::bf16}, std::pair{Type::bf16, Type::f32});
  // More experts than are loaded together; a thread with one run, and with several.
  const auto [tokens, k, hidden] = GENERATE(table<Index, Index, Index>({{2, 10, 72}, {3, 2, 8200}}));
  const bool adds = k == 2;
  CAPTURE(type, stream_type, tokens);
  const Array y = normal(type, {tokens, k, hidden}, Seed{1}), mix = normal(Type::f32, {tokens, k}, Seed{2});
  const Array addend = normal(type, {tokens, hidden}, Seed{3}), gain = normal(type, {hidden}, Seed{4});
  const Array before = normal(stream_type, addend.shape, Seed{5});
  reference::Bounded sum = reference::weighted_sum(y, mix, adds ? addend : Array{});
  for (Index i = 0; i < before.size(); ++i) {
    sum.bounds[i] += std::abs(sum.values[i]) * (type == Type::bf16 ? 0x1p-8 : 0x1p-23);
    sum.values[i] += before.values[i];
    sum.bounds[i] += std::abs(sum.values[i]) * 0x1p-24;
  }
  with_each_kernel(type, [&, type = type](Context& ctx) {
    const OnDevice residual{ctx, before, 8}, out{ctx, adds ? addend : nans(type, addend.shape), 8};
    sum_rms_norm(ctx, OnDevice{ctx, y}, OnDevice{ctx, mix}, adds ? View{out} : View{}, residual, OnDevice{ctx, gain},
                 kNormEps, out);
    CHECK(worst_ratio(residual.download(), sum) <= 1);
    CHECK(worst_ratio(out.download(), reference::rms_norm(residual.download(), gain, kNormEps)) <= 1);
  });
}

TEST_CASE("add_rms_norm_twice norms its own result again", "[fused_step]") {
  const Type type = GENERATE(Type::f32, Type::bf16);
  const Array x = normal(type, {3, 520}, Seed{1}), before = normal(type, x.shape, Seed{2});
  const Array gain = normal(type, {520}, Seed{3}, 3), second_gain = normal(type, {520}, Seed{4});
  with_each_kernel(type, [&](Context& ctx) {
    const OnDevice residual{ctx, before}, out{ctx, x}, second{ctx, nans(type, x.shape), 520};
    add_rms_norm_twice(ctx, out, residual, OnDevice{ctx, gain}, OnDevice{ctx, second_gain}, kNormEps, out, second);
    CHECK(worst_ratio(residual.download(), reference::add(before, x)) <= 1);
    CHECK(worst_ratio(out.download(), reference::rms_norm(residual.download(), gain, kNormEps)) <= 1);
    CHECK(worst_ratio(second.download(), reference::rms_norm(out.download(), second_gain, kNormEps)) <= 1);
  });
}

TEST_CASE("mlp keeps the error of an expert", "[fused_step]") {
  const auto [type, format] = GENERATE(table<Type, Type>(
      {{Type::f32, Type::f32}, {Type::bf16, Type::bf16}, {Type::bf16, Type::e4m3}, {Type::bf16, Type::e2m1x2}}));
  const Index tokens = GENERATE(1, to_fill_a_gpu(200, 19)), hidden = to_fill_a_gpu(256, 32),
              inner = to_fill_a_gpu(5888, 96);
  CAPTURE(type, format, tokens);
  const Quantized gate = weights(format, {inner, hidden}, Seed{1}), up = weights(format, {inner, hidden}, Seed{2});
  const Quantized down = weights(format, {hidden, inner}, Seed{3});
  const Array x = normal(type, {tokens, hidden}, Seed{4});
  const auto expected =
      reference::expert(x, reference::dequantize(gate), reference::dequantize(up), reference::dequantize(down));
  with_each_kernel(type, [&, type = type](Context& ctx) {
    const WeightsOnDevice g{ctx, gate}, u{ctx, up}, d{ctx, down};
    const OnDevice in_place{ctx, x, 8};
    mlp(ctx, in_place, {g, u, d}, in_place);
    CHECK(reference::worst_row_error(in_place.download(), expected) <= (type == Type::f32 ? 0x1p-18 : 0x1p-7));
  });
}

TEST_CASE("moe and eh_proj give the bits of the operators that they are made of", "[fused_step]") {
  const Type type = GENERATE(Type::f32, Type::bf16);
  with_each_kernel(type, [&](Context& ctx) {
    const OnDevice x{ctx, normal(type, {3, 32}, Seed{1})}, gain{ctx, normal(type, {32}, Seed{2})};
    const WeightsOnDevice router{ctx, weights(type, {5, 32}, Seed{3})}, stack{ctx, weights(type, {6, 32, 32}, Seed{4})};
    const Weights matrix{stack.values[0]};
    const auto results = [&](bool fused) {
      const OnDevice ids{ctx, nans(Type::i32, {3, 3})}, mix{ctx, nans(Type::f32, {3, 3})},
          logits{ctx, nans(Type::f32, {3, 5})};
      const OnDevice y{ctx, nans(type, {3, 3, 32})}, residual{ctx, nans(type, {3, 32})}, out{ctx, nans(type, {3, 32})};
      if (fused) {
        moe(ctx, x, router, {.shared = 1}, {stack, stack, stack}, ids, mix, y);
        eh_proj(ctx, x, matrix, gain, kNormEps, residual, out);
      } else {
        linear(ctx, x, router, logits), route(ctx, logits, {.shared = 1}, ids, mix),
            experts(ctx, x, ids, {stack, stack, stack}, y);
        linear(ctx, x, matrix, residual), rms_norm(ctx, residual, gain, kNormEps, out);
      }
      return std::vector{ids.download().values, mix.download().values, y.download().values, residual.download().values,
                         out.download().values};
    };
    CHECK((results(true) == results(false)));
  });
}

TEST_CASE("head_sample draws as sample does, and looks up and norms the embeddings", "[fused_step]") {
  const Type type = GENERATE(Type::f32, Type::bf16);
  const Sampling sampling{.temperature = 1, .top_p = 0.9f, .seed = 3};
  const Array x = normal(type, {3, 40}, Seed{1}), table = normal(type, {77, 40}, Seed{2}),
              gain = normal(type, {40}, Seed{3});
  const Quantized head = weights(type, {77, 40}, Seed{4});
  with_each_kernel(type, [&](Context& ctx) {
    const OnDevice counters{ctx, list({5, 6, 7}, Type::i64)}, logits{ctx, nans(Type::f32, {3, 77}), 3};
    const OnDevice ids{ctx, nans(Type::i32, {3})}, alone{ctx, nans(Type::i32, {3})}, rows{ctx, table}, gains{ctx, gain};
    const OnDevice out{ctx, nans(type, x.shape)}, normed{ctx, nans(type, x.shape), 40};
    head_sample(ctx, OnDevice{ctx, x}, WeightsOnDevice{ctx, head}, sampling, counters, logits, ids,
                Embedding{rows, out, gains, kNormEps, normed});
    CHECK(worst_ratio(logits.download(), reference::linear(x, head.values)) <= 1);
    sample(ctx, logits, sampling, counters, alone);
    REQUIRE(ids.download().values == alone.download().values);
    for (Index t = 0; t < 3; ++t) CHECK(out.download()[t].values == table[Index(ids.download().values[t])].values);
    CHECK(worst_ratio(normed.download(), reference::rms_norm(out.download(), gain, kNormEps)) <= 1);
  });
}

TEST_CASE("a fused operator that refuses a later step has written nothing", "[fused_step]") {
  Context ctx = context();
  const OnDevice x{ctx, normal(Type::bf16, {1, 32}, Seed{1})}, logits{ctx, Array{Type::f32, {1, 32}, 7.0}};
  const OnDevice ids{ctx, list({7})};
  const WeightsOnDevice matrix{ctx, weights(Type::bf16, {32, 32}, Seed{2})};
  CHECK_THROWS_WITH(head_sample(ctx, x, matrix, {.temperature = 0, .top_p = 2}, {}, logits, ids), Says("top_p is 2"));
  CHECK_THROWS_WITH(
      head_sample(ctx, x, matrix, {}, {}, logits, ids, Embedding{matrix.values, {nullptr, Type::bf16, {1, 32}}}),
      Says("head_sample: out is null"));
  CHECK(logits.download().values == std::vector(32, 7.0));
  CHECK_THROWS_WITH(mlp(ctx, x, {matrix, matrix, {matrix.values.slice(1, 0, 8)}}, x), Says("mlp: down"));
  CHECK_THROWS_WITH(moe(ctx, x, matrix, {}, {matrix, matrix, matrix}, ids, logits, x), Says("moe: gate"));
  CHECK_THROWS_WITH(eh_proj(ctx, x, matrix, x[0], 1, OnDevice{ctx, nans(Type::bf16, {1, 32})}, logits),
                    Says("eh_proj: out is f32"));
}

}  // namespace ferry::test
