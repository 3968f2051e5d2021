#include <algorithm>
#include <bit>

#include "offload/vulkan/shaders.hpp"
#include "ops/attention/multi_head.hpp"
#include "ops/attention/vulkan/arguments.h"
#include "ops/common/vulkan/views.hpp"

namespace ferry::vulkan {
namespace {

// Ordinary attention or MLA, which has one head of keys and no v.
struct Heads : MultiHeadCall {
  Index tokens() const { return q.extent(0) * q.extent(1); }
  // While the workspace is sized, its table may be null.
  bool has_pages() const { return paging.page_size > 0; }
  Index group() const { return q.extent(2) / k.extent(2); }

  Index width;  // that of q may be padded with zeros
  CacheKind kind = CacheKind::wide;
  View lse = {};
  ConstView second = {};
};

// A shader, with its own specialisation constants, for one split of the keys.
struct AttentionShader {
  Pass::Grid grid;
  const Shader* shader;
  Index busy_groups, wanted_groups, fewest_keys;
};

AttentionShader design_plain(const Pass& pass, const Heads& h) {
  constexpr int kThreads = 128;
  const int heads = int(lesser<Index>(Index(std::bit_ceil(std::uint64_t(h.group()))), 4));
  const Index pieces = ceil_div(h.out.extent(3), 8),
              abreast = lesser<Index>(Index(std::bit_ceil(std::uint64_t(pieces))), kThreads);
  const Index groups = h.tokens() * h.k.extent(2) * ceil_div(h.group(), heads) * ceil_div(pieces, abreast);
  return {{groups, kThreads, {heads, int(abreast)}, kWorkOfAFlop},
          &shaders::plain_attention,
          groups,
          Index{6} * pass.adapter().compute_units,
          64};
}

// A subgroup holds up to 144 entries of its queries and 128 columns of their sums. With few rows, more share them.
std::optional<AttentionShader> design_matrices(Pass& pass, const Heads& h, bool whole) {
  const Index values = h.out.extent(3), sequences = h.paging.listed ? h.tokens()
                                                    : h.has_pages() ? h.paging.sequences
                                                                    : h.q.extent(0);
  const Index rows_each = h.group() * ceil_div(h.tokens(), sequences);
  if (!pass.has_matrices() || h.q.type() != Type::bf16 || !whole || h.width == 0 || (rows_each <= 4 && !pass.insists))
    return std::nullopt;
  const auto [m, n, k] = pass.adapter().matrices;
  int parts = 1;
  while (parts < 8 && (h.width > Index{144} * parts || values > Index{128} * parts || rows_each <= 4 * m / parts))
    parts *= 2;
  const int rows = 8 * m / parts, terms = h.v ? 2 : 1;
  const auto pitch = [](Index width) { return 2 * round_up(width, 16) + 16; };
  const auto bytes = [&](Index keys) {
    return keys * (pitch(h.width) + (h.v ? pitch(values) : 0) + 16) + Index{32} * m * (keys + 4) + Index{4} * rows;
  };
  int keys = 4 * m;
  while (keys > std::max({m, n, k}) &&
         (bytes(keys) > pass.adapter().shared_bytes || keys > 8 * pass.adapter().subgroup / 4))
    keys /= 2;
  if (h.width > Index{144} * parts || values > Index{128} * parts || bytes(keys) > pass.adapter().shared_bytes)
    return std::nullopt;
  pass.takes_matrices();
  return AttentionShader{{h.tokens() * h.k.extent(2) * ceil_div(h.group(), rows),
                          8 * pass.adapter().subgroup,
                          {parts, keys, terms, m, n, k},
                          4},
                         &shaders::matrix_attention,
                         sequences * h.k.extent(2) * ceil_div(rows_each, rows),
                         Index{2} * pass.adapter().compute_units,
                         Index{2} * keys};
}

// out is [batch, queries, heads, width].
void run_merge(Pass& pass, const ConstView& parts, const ConstView& part_lse, const View& out, const View& lse) {
  const Index rows = out.extent(0) * out.extent(1) * out.extent(2), width = out.extent(3), count = parts.extent(0);
  pass.run(shaders::merge, {rows * ceil_div(width, 64), count > 16 ? kLeastThreads : 64},
           MergeArguments{rows_in(pass, parts.reshape({count * rows, width})), pass.in(part_lse), pass.out(out),
                          pass.out(lse), byte_stride(out, 0), byte_stride(out, 1), byte_stride(out, 2), rows,
                          int(count), int(out.extent(1)), int(out.extent(2)), int(width), int(out.type())});
}

PageTable find_keys(Pass& pass, const Heads& h) {
  if (h.has_pages()) return pages_in(pass, h.paging);
  return {.mode = h.causal ? kCausal : kEveryKey, .width = int(h.k.extent(1)), .tokens_each = int(h.q.extent(1))};
}

// The contracts allow the splits so many bytes of workspace.
Decline attend(Pass& pass, const Heads& h, Index most_bytes) {
  if (h.out.size() == 0) return nullptr;
  const Index values = h.out.extent(3), rows = h.tokens() * h.q.extent(2),
              keys = lesser(h.window, h.has_pages() ? h.paging.most_keys() : h.k.extent(1));
  const auto head_stride = [](const ConstView& view) { return view && view.extent(2) > 1 ? byte_stride(view, 2) : 0; };
  if (!are_short({h.tokens(), h.q.extent(2), h.width, values, h.has_pages() ? 0 : h.k.extent(1), head_stride(h.q),
                  head_stride(h.k), head_stride(h.v), head_stride(h.out)}))
    return "it takes extents under 2^30, and heads under 2^30 bytes apart";
  const bool whole = h.width % 8 == 0 && values % 8 == 0 && rows_aligned(h.q, h.k, h.v, h.second);
  const std::optional<AttentionShader> on_matrices = design_matrices(pass, h, whole);
  AttentionShader design = on_matrices ? *on_matrices : design_plain(pass, h);
  const Index splits = greater<Index>(std::min({design.wanted_groups / design.busy_groups, keys / design.fewest_keys,
                                                most_bytes / (4 * rows * (values + 1))}),
                                      1);
  const View parts = splits > 1 ? pass.carver.take(Type::f32, {splits, rows, values}) : h.out;
  const View lse = splits > 1 ? pass.carver.take(Type::f32, {splits, rows}) : h.lse;

  Pass::Grid& grid = design.grid;
  grid.constants.insert(grid.constants.begin(), {int(h.q.type()), int(h.kind), whole, int(h.width), int(values), !h.v});
  grid.groups *= splits, grid.work *= 2 * double(rows) * double(keys) * double(h.width + values);
  pass.run(*design.shader, grid,
           AttentionArguments{.paging = find_keys(pass, h),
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
