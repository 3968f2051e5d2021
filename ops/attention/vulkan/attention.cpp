#include <algorithm>

#include "offload/vulkan/shaders.hpp"
#include "ops/attention/vulkan/arguments.h"
#include "ops/attention/vulkan/designs.hpp"
#include "ops/common/vulkan/views.hpp"

namespace ferry::vulkan {
namespace {

// out is [batch, queries, heads, width].
void run_merge(Pass& pass, const ConstView& parts, const ConstView& part_lse, const View& out, const View& lse) {
  const Index rows = out.extent(0) * out.extent(1) * out.extent(2), width = out.extent(3), count = parts.extent(0);
  const Rows all = rows_in(pass, parts.reshape({count * rows, width}));
  pass.run(shaders::merge, {rows * ceil_div(width, 64), count > 32 ? kLeastThreads : 64, {known_type({all})}},
           MergeArguments{all, pass.in(part_lse), pass.out(out), pass.out(lse), byte_stride(out, 0),
                          byte_stride(out, 1), byte_stride(out, 2), rows, int(count), int(out.extent(1)),
                          int(out.extent(2)), int(width), int(out.type())});
}

PageTable find_keys(Pass& pass, const Heads& h) {
  if (h.has_pages()) return pages_in(pass, h.paging);
  return {.mode = h.causal ? kCausal : kEveryKey, .width = int(h.k.extent(1)), .tokens_each = int(h.q.extent(1))};
}

// The contracts allow the splits so many bytes of workspace.
Decline attend(Pass& pass, const Heads& h, Index most_bytes) {
  if (h.out.size() == 0) return nullptr;
  const Index values = h.out.extent(3), rows = h.tokens() * h.q.extent(2), keys = h.most_keys();
  const auto head_stride = [](const ConstView& view) { return view && view.extent(2) > 1 ? byte_stride(view, 2) : 0; };
  if (!are_short({h.tokens(), h.q.extent(2), h.width, values, h.has_pages() ? 0 : h.k.extent(1), head_stride(h.q),
                  head_stride(h.k), head_stride(h.v), head_stride(h.out)}))
    return "it takes extents under 2^30, and heads under 2^30 bytes apart";
  const bool whole = h.width % 8 == 0 && values % 8 == 0 && rows_aligned(h.q, h.k, h.v, h.second);
  AttentionShader design = choose_design(pass, h, whole);
  const Index splits = greater<Index>(std::min({design.wanted_groups / design.busy_groups, keys / design.fewest_keys,
                                                most_bytes / (4 * rows * (values + 1))}),
                                      1);
  const View parts = splits > 1 ? pass.carver.take(Type::f32, {splits, rows, values}) : h.out;
  const View lse = splits > 1 ? pass.carver.take(Type::f32, {splits, rows}) : h.lse;

  const PageTable paging = find_keys(pass, h);
  Pass::Grid& grid = design.grid;
  grid.constants.insert(grid.constants.begin(), {int(h.q.type()), int(h.kind), whole, int(h.width), int(values), !h.v});
  if (design.shader != &shaders::plain_attention) {
    const auto [m, n, k] = pass.adapter().matrices;
    const int uses = (paging.starts ? kUsesStarts : 0) | (splits > 1 ? kUsesSplits : 0) |
                     (h.q.extent(0) > 1 ? kUsesBatches : 0) | (h.second ? kUsesSecond : 0) |
                     (h.sinks ? kUsesSinks : 0) | (lse ? kUsesLse : 0);
    grid.constants.insert(grid.constants.end(), {m, n, k, paging.mode, paging.page_size, uses});
  }
  grid.groups *= splits, grid.work *= 2 * double(rows) * double(keys) * double(h.width + values);
  pass.run(*design.shader, grid,
           AttentionArguments{.paging = paging,
                              .q = pass.in(h.q),
                              .k = pass.in(h.k),
                              .v = pass.in(h.v),
                              .to = pass.out(parts),
                              .lse = pass.out(lse),
                              .sinks = pass.in(h.sinks, 4 * h.q.extent(2)),
                              .second = pass.in(h.second),
                              .q_batch = byte_stride(h.q, 0),
                              .q_token = byte_stride(h.q, 1),
                              .k_batch = byte_stride(h.k, 0),
                              .k_slot = byte_stride(h.k, 1),
                              .v_batch = byte_stride(h.v, 0),
                              .v_slot = byte_stride(h.v, 1),
                              .to_batch = byte_stride(h.out, 0),
                              .to_token = byte_stride(h.out, 1),
                              .q_head = int(head_stride(h.q)),
                              .k_head = int(head_stride(h.k)),
                              .v_head = int(head_stride(h.v)),
                              .to_head = int(head_stride(h.out)),
                              .tokens = int(h.tokens()),
                              .queries = int(h.q.extent(1)),
                              .key_heads = int(h.k.extent(2)),
                              .group = int(h.group()),
                              .window = int(lesser<Index>(h.window, INT32_MAX)),
                              .splits = int(splits),
                              .border = int(h.k.extent(1)),
                              .scale = float(h.scale),
                              .out_scale = h.out_scale});
  if (splits > 1) run_merge(pass, parts, lse, h.out, h.lse);
  return nullptr;
}

}  // namespace

Decline multi_head(Pass& pass, const MultiHeadCall& call) {
  return call.q.type() == Type::f64 ? kNoF64 : attend(pass, {call, call.q.extent(3)}, 8 << 20);
}

Decline mla(Pass& pass, const MlaCall& call) {
  const ConstView& cache = call.cache;
  const ConstView slots = cache.reshape({1, cache.extent(0) * cache.extent(1), 1, cache.extent(2)});
  return attend(pass,
                {{as_one_sequence(call.q), slots, {}, call.scale, true, as_one_sequence(call.out), call.paging},
                 call.second ? call.out.extent(2) : call.q.extent(2),
                 kind_of(cache),
                 call.lse,
                 call.second},
                31 << 20);
}

Decline merge_attention(Pass& pass, const MergeCall& call) {
  if (!are_short({call.parts.extent(0), call.parts.extent(1), call.parts.extent(2), call.parts.extent(3)}))
    return kTooLong;
  run_merge(pass, call.parts, call.part_lse, as_one_sequence(call.out), call.lse);
  return nullptr;
}

}  // namespace ferry::vulkan
