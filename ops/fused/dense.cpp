// The fused operators that are made of products.
#include <ferry/fused.hpp>

#include <ferry/linear.hpp>
#include <ferry/norm.hpp>

#include "offload/call.hpp"
#include "ops/elementwise/kernels.hpp"
#include "ops/linear/kernels.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/norm/kernels.hpp"

namespace ferry {
namespace {

constexpr auto kActivations = {Type::f32, Type::bf16};

View take_rows(Carver& carver, Type type, Index rows, Index columns) {
  const Index stride = round_up(columns, 8);
  return {carver.take<std::byte>(rows * stride * size_of(type)), type, {rows, columns}, {stride, 1}};
}

void gate_and_up(Context& ctx, const ConstView& x, const Matrix& gate, const Matrix& up, const Glu& glu,
                 const View& out, const Fusion& fusion) {
  Call call{ctx, "mlp"};
  if (glu.has_only_limit() && call.run_tuned(LinearCall{as_batch(x), {}, gate, as_batch(out), up, glu.limit, fusion}))
    return;
  call.run_portable([&](const Launch& launch, Pass& pass) {
    const View both = take_rows(pass.carver, Type::f32, 2 * x.extent(0), gate.rows);
    const View gates = both.slice(0, 0, x.extent(0)), ups = both.slice(0, x.extent(0), x.extent(0));
    Pass second = pass;  // in the same scratch
    product_omp(launch, {as_batch(x), gate, as_batch(gates)}, pass);
    product_omp(launch, {as_batch(x), up, as_batch(ups)}, second);
    if (second.carver.bytes() > pass.carver.bytes()) pass = second;
    if (!pass.launches) return;
    swiglu_omp(alone_if_short(launch, 16 * out.size()), gates, ups, out, glu);
  });
}

}  // namespace

void mlp(Context& ctx, ConstView x, const Mlp& weights, View out) { run_mlp(ctx, x, weights, {}, out); }

void run_mlp(Context& ctx, const ConstView& x, const Mlp& weights, const Glu& glu, const View& out,
             const Fusion& fusion) {
  Call call{ctx, "mlp"};
  call.rows("x", x, kActivations, {kAny, kAny});
  const Matrix gate = check_matrix(call, "gate", weights.gate, {kAny, x.extent(1)});
  const Matrix up = check_matrix(call, "up", weights.up, {gate.rows, gate.columns});
  const Matrix down = check_matrix(call, "down", weights.down, {kAny, gate.rows});
  call.output_rows("out", out, kActivations, {x.extent(0), down.rows}, {"x"});
  call.compose([&](Carver& carver) {
    const View inner = take_rows(carver, x.type(), x.extent(0), gate.rows);
    gate_and_up(ctx, x, gate, up, glu, inner, {fusion.gain, fusion.eps});
    run_linear(ctx, inner, weights.down, out, {.adds = fusion.adds});
  });
}

void moe(Context& ctx, ConstView x, const Weights& router, const Routing& routing, const Experts& stack, View ids,
         View weights, View out) {
  Call call{ctx, "moe"};
  call.rows("x", x, kActivations, {kAny, kAny});
  const Index tokens = x.extent(0), routed = check_matrix(call, "router", router, {kAny, x.extent(1)}).rows;
  call.require(routing.shared >= 0 && routing.shared < INT32_MAX, "shared is {}; expected 0 or more", routing.shared);
  if (routing.bias) call.rows("bias", routing.bias, {Type::f32}, {routed});
  for (const auto& [name, matrices] : {std::pair{"gate", &stack.gate}, {"up", &stack.up}, {"down", &stack.down}})
    check_matrix(call, name, *matrices, {routed + routing.shared, kAny, kAny});
  call.output_dense("ids", ids, {Type::i32}, {tokens, kAny});
  call.output_dense("weights", weights, {Type::f32}, ids.extents());
  call.output_dense("out", out, kActivations, {tokens, ids.extent(1), x.extent(1)});
  call.compose([&](Carver& carver) {
    const View logits = take_rows(carver, Type::f32, tokens, routed);
    linear(ctx, x, router, logits);
    route(ctx, logits, routing, ids, weights);
    experts(ctx, x, ids, stack, out);
  });
}

void eh_proj(Context& ctx, ConstView joined, const Weights& projection, ConstView gain, float eps, View residual,
             View out) {
  Call call{ctx, "eh_proj"};
  call.rows("joined", joined, kActivations, {kAny, kAny});
  const Index hidden = check_matrix(call, "projection", projection, {kAny, joined.extent(1)}).rows;
  call.output_rows("residual", residual, {joined.type()}, {joined.extent(0), hidden});
  check_gain(call, residual, gain, eps);
  call.output_rows("out", out, {joined.type()}, residual.extents(), {"residual"});
  call.compose([&](Carver&) {
    linear(ctx, joined, projection, residual);
    rms_norm(ctx, residual, gain, eps, out);
  });
}

void head_sample(Context& ctx, ConstView x, const Weights& head, const Sampling& sampling, ConstView counters,
                 View logits, View ids, const std::optional<Embedding>& next) {
  Call call{ctx, "head_sample"};
  call.rows("x", x, kActivations, {kAny, kAny});
  const Index tokens = x.extent(0), vocabulary = check_matrix(call, "head", head, {kAny, x.extent(1)}).rows;
  call.output_rows("logits", logits, {Type::f32}, {tokens, vocabulary});
  call.output_rows("ids", ids, {Type::i32}, {tokens});
  if (counters || sampling.effective_temperature() > 0) call.rows("counters", counters, {Type::i64}, {tokens});
  if (next) {
    call.output_rows("out", next->out, kActivations, {tokens, check_table(call, next->table)}, {"x"});
  }
  if (next && next->normed) {
    check_gain(call, next->out, next->gain, next->eps);
    call.output_rows("normed", next->normed, {next->out.type()}, next->out.extents(), {"x"});
  }
  call.compose([&](Carver&) {
    linear(ctx, x, head, logits);
    sample(ctx, logits, sampling, counters, ids);
    if (next) look_up(ctx, ids, *next);
  });
}

}  // namespace ferry
