#include <ferry/moe.hpp>

#include "offload/call.hpp"
#include "ops/moe/kernels.hpp"

namespace ferry {

void route(Context& ctx, ConstView logits, const Routing& routing, View ids, View weights) {
  run_route(ctx, {logits, routing, ids, weights});
}

void run_route(Context& ctx, const RouteCall& arguments) {
  const auto& [logits, routing, ids, weights, fixed] = arguments;
  Call call{ctx, "route"};
  call.rows("logits", logits, {Type::f32, Type::bf16}, {kAny, kAny});
  const Index experts = logits.extent(1), groups = routing.groups, kept = routing.kept_groups;
  call.output_dense("ids", ids, {Type::i32}, {logits.extent(0), kAny});
  call.output_dense("weights", weights, {Type::f32}, ids.extents());
  if (routing.bias) call.rows("bias", routing.bias, {Type::f32}, {experts});
  call.require(experts < INT32_MAX, "there must be fewer than 2^31 experts");
  call.require(groups >= 1 && groups <= 64 && experts % groups == 0,
               "groups is {}; expected a divisor of the {} experts, at most 64", groups, experts);
  call.require(kept >= 1 && kept <= groups, "kept_groups is {}; expected 1 to {}", kept, groups);
  call.require(routing.shared >= 0 && routing.shared <= ids.extent(1) && experts + routing.shared < INT32_MAX,
               "shared is {}; expected 0 to the {} columns of ids", routing.shared, ids.extent(1));
  const Index k = ids.extent(1) - routing.shared;
  call.require(k <= experts / groups * kept, "ids asks for {} experts, but the kept groups hold {}", k,
               experts / groups * kept);
  if (call.run_tuned(arguments)) return;
  call.run_portable([&](const Launch& launch) {
    if (arguments.fixed.table || !route_on_host(launch, arguments)) route_omp(launch, arguments);
  });
}

void experts(Context& ctx, ConstView x, ConstView ids, const Experts& weights, View out) {
  run_experts(ctx, x, ids, {weights, {}}, out);
}

void run_experts(Context& ctx, const ConstView& x, const ConstView& ids, const BiasedExperts& weights, const View& out,
                 const View& inner) {
  Call call{ctx, "experts"};
  call.rows("x", x, {Type::f32, Type::bf16}, {kAny, kAny});
  const Index tokens = x.extent(0), hidden = x.extent(1);
  call.dense("ids", ids, {Type::i32}, {tokens, kAny});
  const Matrix gate = check_matrix(call, "gate", weights.gate, {kAny, kAny, hidden});
  const Matrix up = check_matrix(call, "up", weights.up, {gate.count, gate.rows, hidden});
  const Matrix down = check_matrix(call, "down", weights.down, {gate.count, hidden, gate.rows});
  call.output_dense("out", out, {Type::f32, Type::bf16}, {tokens, ids.extent(1), hidden});
  call.require(ids.size() < INT32_MAX && gate.count < INT32_MAX, "there must be fewer than 2^31 ids and experts");

  call.run(ExpertsCall{x, ids, gate, up, down, out, inner, weights}, experts_omp);
}

void shift_ids(Context& ctx, const ShiftCall& arguments) { Call{ctx, "shift_ids"}.run(arguments, shift_ids_omp); }

void check_weighted_sum(Call& call, const WeightedSumCall& arguments) {
  const auto& [y, weights, addend, out] = arguments;
  call.dense("y", y, {Type::f32, Type::bf16}, {kAny, kAny, kAny});
  call.dense("weights", weights, {Type::f32}, {y.extent(0), y.extent(1)});
  call.output_rows("out", out, {Type::f32, Type::bf16}, {y.extent(0), y.extent(2)}, {"addend"});
  if (addend) call.rows("addend", addend, {out.type()}, out.extents());
}

void weighted_sum(Context& ctx, ConstView y, ConstView weights, ConstView addend, View out) {
  Call call{ctx, "weighted_sum"};
  const WeightedSumCall arguments{y, weights, addend, out};
  check_weighted_sum(call, arguments);
  call.run(arguments, weighted_sum_omp);
}

}  // namespace ferry
