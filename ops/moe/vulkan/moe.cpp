#include "offload/vulkan/shaders.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/linear/kernels.hpp"
#include "ops/linear/vulkan/product.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/moe/vulkan/arguments.h"

namespace ferry::vulkan {

Decline route(Pass& pass, const RouteCall& call) {
  const auto& [logits, routing, ids, weights, fixed] = call;
  if (logits.extent(1) > kMostExperts) return "it takes up to 4096 experts";
  const Index room = round_up(greater<Index>(logits.extent(1), 1), 32), tokens = logits.extent(0);
  pass.run(shaders::route,
           {tokens,
            threads_for_row(pass, tokens > 64 ? room : 4 * room, 1),
            {int(room), int(routing.scoring), bool(fixed.table), routing.kept_groups < routing.groups}},
           RouteArguments{rows_in(pass, logits), pass.in(routing.bias), pass.out(ids), pass.out(weights),
                          pass.in(fixed.table), fixed.table ? pass.in(fixed.tokens) : 0, int(logits.extent(1)),
                          int(ids.extent(1) - routing.shared), int(ids.extent(1)), int(fixed.table.extent(0)),
                          int(routing.groups), int(routing.kept_groups), routing.normalize, routing.scale});
  return nullptr;
}

Decline experts(Pass& pass, const ExpertsCall& call) {
  const Index pairs = call.ids.size();
  const ExpertsEpilogue& e = call.epilogue;
  const Tiling tiling{pass, call.x.type(), pairs, call.ids, call.gate};
  const View inner = as_batch(call.inner ? call.inner : pass.carver.take(call.x.type(), {pairs, call.gate.rows}));
  if (const Decline reason =
          multiply(pass, tiling,
                   {as_batch(call.x), call.gate, inner, call.up, e.glu, e.gate_bias, e.up_bias, call.ids.extent(1)}))
    return reason;
  return multiply(
      pass, tiling,
      {.x = inner, .weights = call.down, .out = call.out.reshape({1, pairs, call.down.rows}), .bias = e.down_bias});
}

Decline shift_ids(Pass& pass, const ShiftCall& call) {
  pass.run(shaders::shift, Pass::each(call.ids.size()),
           ShiftArguments{pass.in(call.ids), pass.out(call.out), call.ids.size(), int(call.first)});
  return nullptr;
}

}  // namespace ferry::vulkan
