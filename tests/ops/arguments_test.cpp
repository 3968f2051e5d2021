// Illegal arguments, one at a time. Each error names the operator and the argument.
#include <ferry/attention.hpp>
#include <ferry/elementwise.hpp>
#include <ferry/indexer.hpp>
#include <ferry/linear.hpp>
#include <ferry/moe.hpp>
#include <ferry/norm.hpp>
#include <ferry/rope.hpp>
#include <ferry/sampling.hpp>

#include <cmath>
#include <deque>

#include "support/device.hpp"

namespace ferry::test {
namespace {

struct Arrays {
  View of(Type type, Shape shape) { return held.emplace_back(ctx, Array{type, shape, 1.0}); }
  View f32(Shape shape) { return of(Type::f32, shape); }
  View i32(Shape shape) { return of(Type::i32, shape); }

  Context ctx = context();
  std::deque<OnDevice> held;
};

}  // namespace

TEST_CASE_METHOD(Arrays, "a view must have the right shape, type, strides and address", "[arguments]") {
  const View x = f32({2, 8}), gain = f32({8}), out = f32({2, 8});
  const auto norm = [&](ConstView in, View to) { rms_norm(ctx, in, gain, 1e-5f, to); };
  CHECK_THROWS_WITH(norm({}, out), Says("rms_norm: x is missing"));
  CHECK_THROWS_WITH(norm(f32({8}), out), Says("rms_norm: x has shape [8]; expected [*, *]"));
  CHECK_THROWS_WITH(norm(x, f32({3, 8})), Says("out has shape [3, 8]; expected [2, 8]"));
  CHECK_THROWS_WITH(norm(i32({2, 8}), out), Says("x is i32; expected f64, f32 or bf16"));
  CHECK_THROWS_WITH(norm(f32({8, 2}).transpose(0, 1), out), Says("x has strides [1, 2]"));
  CHECK_THROWS_WITH(norm({nullptr, Type::f32, {2, 8}}, out), Says("x is null"));
  CHECK_THROWS_WITH(norm({static_cast<char*>(x.data()) + 1, Type::f32, {1, 8}}, out), Says("x is not aligned"));
  CHECK_THROWS_WITH(norm({x.data(), Type::f32, {2, 8}, {9, 1}}, out), Says("x does not lie within a Buffer"));
  CHECK_THROWS_WITH(norm(x, {out.data(), Type::f32, {2, 8}, {4, 1}}), Says("out overlaps itself"));
  const View three = f32({3, 8});
  CHECK_THROWS_WITH(norm(three.slice(0, 0, 2), three.slice(0, 1, 2)), Says("out overlaps x"));
  for (const OnDevice& array : held) CHECK(array.download().values == std::vector<double>(array.size(), 1));
}

TEST_CASE_METHOD(Arrays, "norms, rope and element-wise operators reject what their contracts forbid", "[arguments]") {
  const View x = f32({2, 8}), gain = f32({8}), out = f32({2, 8});
  for (const float eps : {0.0f, -1.0f, NAN, HUGE_VALF})
    CHECK_THROWS_WITH(rms_norm(ctx, x, gain, eps, out), Says("eps is"));
  CHECK_THROWS_WITH(add_rms_norm(ctx, x, out, gain, 1, out), Says("add_rms_norm: out overlaps residual"));
  CHECK_THROWS_WITH(add_rms_norm(ctx, x, of(Type::bf16, {2, 8}), gain, 1, out), Says("residual is bf16; expected f32"));
  CHECK_THROWS_WITH(layer_norm(ctx, x, gain, f32({7}), 1, out), Says("layer_norm: bias has shape [7]"));
  CHECK_THROWS_WITH(rope(ctx, f32({2, 1, 7}), i32({2}), {f32({3})}, f32({2, 1, 7})), Says("rope: x has width 7"));
  CHECK_THROWS_WITH(rope(ctx, f32({2, 1, 8}), i32({2}), {f32({3})}, f32({2, 1, 8})), Says("frequencies has shape [3]"));
  CHECK_THROWS_WITH(rope_frequencies(64, 1), Says("theta is 1"));
  CHECK_THROWS_WITH(rope_frequencies(64, 1e4, Yarn{40}), Says("original_length"));
  CHECK_THROWS_WITH(swiglu(ctx, x, f32({2, 7}), out), Says("swiglu: up has shape [2, 7]"));
  CHECK_THROWS_WITH(embed(ctx, x, of(Type::i64, {2}), out), Says("embed: ids is i64"));
}

TEST_CASE_METHOD(Arrays, "weights must agree with their scales and blocks", "[arguments]") {
  const View x = f32({2, 160}), out = f32({2, 576}), fp8 = of(Type::e4m3, {576, 160});
  const auto product = [&](const Weights& w) { linear(ctx, x, w, out); };
  CHECK_THROWS_WITH(product({f32({576, 161})}), Says("linear: weights has shape [576, 161]; expected [*, 160]"));
  CHECK_THROWS_WITH(product({fp8}), Says("weights's scales is missing"));
  CHECK_THROWS_WITH(product({fp8, f32({4, 2})}), Says("scales has shape [4, 2]; expected [5, 2]"));
  CHECK_THROWS_WITH(product({fp8, f32({5, 2}), Block{128, 100}}), Says("blocks of 128 x 100"));
  CHECK_THROWS_WITH(product({f32({576, 160}), f32({5, 2})}), Says("takes no scales"));
  CHECK_THROWS_WITH(product({of(Type::e2m1x2, {576, 160}), f32({576, 5})}), Says("scales is f32; expected e8m0"));
  CHECK_THROWS_WITH(linear(ctx, f32({2, 48}), {of(Type::e2m1x2, {576, 48})}, out), Says("multiple of 32 columns"));
  CHECK_THROWS_WITH(linear(ctx, x, {f32({160, 160})}, x), Says("out overlaps x"));
  CHECK_THROWS_WITH(batched_linear(ctx, f32({2, 1, 4}), {f32({3, 4, 4})}, f32({2, 1, 4})), Says("expected [2, *, 4]"));
  CHECK_THROWS_WITH(grouped_linear(ctx, x, i32({3}), {f32({1, 576, 160})}, out), Says("groups has shape [3]"));
  CHECK_THROWS_WITH(quantize(ctx, f32({576, 160}), fp8, f32({5, 2}), {}, ScaleRule::even), Says("FP8 takes the rule"));
  CHECK_THROWS_WITH(dequantize(ctx, {x}, f32({2, 160})), Says("expected FP8 or MXFP4"));
  CHECK_THROWS_WITH(convert(ctx, x, i32({2, 160})), Says("convert: out is i32"));
}

TEST_CASE_METHOD(Arrays, "the expert layer's operators reject what their contracts forbid", "[arguments]") {
  const auto choose = [&](const Routing& routing, Index k) {
    route(ctx, f32({2, 12}), routing, i32({2, k}), f32({2, k}));
  };
  CHECK_THROWS_WITH(choose({.groups = 5}, 2), Says("route: groups is 5"));
  CHECK_THROWS_WITH(choose({.groups = 4, .kept_groups = 5}, 2), Says("kept_groups is 5"));
  CHECK_THROWS_WITH(choose({.groups = 4, .kept_groups = 1}, 4), Says("the kept groups hold 3"));
  CHECK_THROWS_WITH(choose({.bias = of(Type::bf16, {12})}, 2), Says("bias is bf16; expected f32"));
  const Weights square{f32({3, 4, 8})};
  CHECK_THROWS_WITH(experts(ctx, f32({2, 8}), i32({2, 1}), {square, square, square}, f32({2, 1, 8})),
                    Says("experts: down has shape [3, 4, 8]; expected [3, 8, 4]"));
  CHECK_THROWS_WITH(weighted_sum(ctx, f32({2, 3, 8}), f32({2, 4}).slice(1, 0, 3), {}, f32({2, 8})),
                    Says("weights has strides [4, 1]; expected it contiguous"));
}

TEST_CASE_METHOD(Arrays, "attention, selection and sampling reject what their contracts forbid", "[arguments]") {
  const View q = f32({3, 2, 8}), cache = f32({2, 4, 8}), out = f32({3, 2, 6});
  const Batch batch{i32({1, 2}), i32({1})};
  CHECK_THROWS_WITH(mla_dense(ctx, q, f32({2, 4, 9}), batch, 1, out), Says("mla_dense: cache has shape [2, 4, 9]"));
  CHECK_THROWS_WITH(mla_dense(ctx, q, f32({2, 0, 8}), batch, 1, out), Says("pages of no rows"));
  CHECK_THROWS_WITH(mla_dense(ctx, q, cache, batch, NAN, out), Says("scale is"));
  CHECK_THROWS_WITH(mla_dense(ctx, q, cache, batch, 1, f32({3, 2, 9})), Says("out has rank 9"));
  CHECK_THROWS_WITH(mla_dense(ctx, q, cache, {i32({2, 2}), i32({2})}, 1, out), Says("give starts"));
  CHECK_THROWS_WITH(mla_dense(ctx, q, cache, {i32({2, 2}), i32({2}), i32({2})}, 1, out), Says("starts has shape [2]"));
  CHECK_THROWS_WITH(mla_sparse(ctx, q, cache, i32({2, 5}), 1, out), Says("mla_sparse: slots has shape [2, 5]"));
  CHECK_THROWS_WITH(write_cache(ctx, f32({3, 7}), i32({3}), cache), Says("write_cache: cache has shape"));
  CHECK_THROWS_WITH(find_slots(ctx, i32({3, 2}), batch, cache, i32({3, 1})), Says("find_slots: slots has shape"));
  CHECK_THROWS_WITH(index_scores(ctx, q, f32({3, 1}), cache, batch, 1, f32({3, 8})), Says("index_scores: weights"));
  CHECK_THROWS_WITH(top_k(ctx, f32({3, 8}), i32({2}), i32({3, 2})), Says("top_k: lengths has shape [2]"));

  const auto draw = [&](const Sampling& s) { sample(ctx, f32({1, 4}), s, of(Type::i64, {1}), i32({1})); };
  CHECK_THROWS_WITH(draw({.temperature = -1}), Says("sample: temperature is -1"));
  CHECK_THROWS_WITH(draw({.top_k = -1}), Says("top_k is -1"));
  CHECK_THROWS_WITH(draw({.top_p = 0}), Says("top_p is 0"));
  CHECK_THROWS_WITH(draw({.min_p = NAN}), Says("min_p is"));
  CHECK_THROWS_WITH(sample(ctx, f32({1, 4}), {1}, {}, i32({1})), Says("counters is missing"));
  CHECK_THROWS_WITH(sample(ctx, f32({1, 0}), {}, {}, i32({1})), Says("logits has 0 columns"));
}

}  // namespace ferry::test
