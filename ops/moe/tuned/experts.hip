// Tuned experts: sort the tokens into tiles; gate and up with SwiGLU; down.
#include "ops/linear/tuned/product.hpp"
#include "ops/moe/kernels.hpp"

namespace ferry::tuned {
namespace {

void queue_experts(Pass& pass, const ExpertsCall& call) {
  const Index ids = call.ids.size(), inner = call.gate.rows;
  if (ids == 0) return;
  const bool in_spans = is_gguf(call.gate.type);
  const Method method =
      in_spans ? Method{1} : choose_method(pass, {call.gate, call.up, call.down}, call.out, ids, true);
  const auto run = [&](const Product& p) { in_spans ? multiply_spans(pass, p) : multiply(pass, p, method); };
  const Tiles tiles = sort_into_tiles(pass, static_cast<const std::int32_t*>(call.ids.data()), ids, call.gate.count,
                                      method.tile, in_spans || call.x.extent(0) == 1);
  auto* hidden = pass.carver.take<std::byte>(ids * inner * 2);
  const bool reordered = takes_reordered(call.down, method);
  run({.first = call.gate,
       .second = call.up,
       .gated = true,
       .limit = call.epilogue.glu.limit,
       .x = static_cast<const std::byte*>(call.x.data()),
       .x_rows = call.x.extent(0),
       .x_stride = call.x.stride(0) * 2,
       .fan_out = int(call.ids.extent(1)),
       .out = hidden,
       .out_type = Type::bf16,
       .out_stride = inner,
       .tiles = tiles,
       .reorders_out = reordered});
  run({.first = call.down,
       .second = call.down,
       .x = hidden,
       .x_rows = ids,
       .x_stride = inner * 2,
       .fan_out = 1,
       .out = call.out.data(),
       .out_type = call.out.type(),
       .out_stride = call.down.rows,
       .tiles = tiles,
       .reordered = reordered,
       .settled = true});
}

}  // namespace

Decline experts(Pass& pass, const ExpertsCall& call) {
  const Index each = ceil_div(call.ids.size(), greater<Index>(call.gate.count, 1));
  for (const Matrix* matrix : {&call.gate, &call.up, &call.down})
    if (const char* reason = is_gguf(call.gate.type) ? objection_to_spans(pass, call.x, *matrix, each)
                                                     : objection(pass, call.x, *matrix))
      return reason;
  if (call.inner) return "it does not show the inner activations";
  if (!call.epilogue.is_plain()) return "the experts must have no biases, slope or offset";
  if (call.gate.type != call.up.type) return "gate and up must have one format";
  if (call.gate.count > kMostGroups) return "there must be under 4096 experts";
  if (call.ids.size() * ceil_div(greater(call.gate.rows, call.down.rows), 64) >= 1 << 28)
    return "the ids times either width must be under 2^34";
  queue_experts(pass, call);
  return nullptr;
}

}  // namespace ferry::tuned
