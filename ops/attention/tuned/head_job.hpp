// Ordinary attention as its tuned kernels take it. A row is one head of one query. An item is some rows that share a
// head of keys, and one split of those keys.
#pragma once

#include "offload/alignment.hpp"
#include "offload/numbers.hpp"
#include "ops/attention/multi_head.hpp"

namespace ferry::tuned::heads {

constexpr int kMostWidth = 128;
constexpr int kWideRows = 128;  // of an item of the loop for prompts

/// What one split gives for a row. Scores are in units of log 2.
struct alignas(16) Record {
  float sums[kMostWidth], largest, mass;
};

/// Strides are in bytes.
struct Array {
  constexpr std::byte* at(int b, std::uint32_t t, int h) const {
    return data + (b * batch + h * head) + std::uint64_t{t} * token;
  }

  std::byte* data;
  Index batch, head;
  std::uint32_t token;
};

struct Job {
  Array q, k, v, out;
  Paging paging;
  const float* sinks;
  Record* records;  // [batch, queries, heads, splits]
  std::uint32_t* tickets;
  float scale, out_scale;  // the first in units of log 2, and positive
  int queries, keys, heads, key_heads, width, values, window;
  bool causal;

  // An item has `tokens` times `run` heads. A group of heads has `parts` such runs, and the queries `bands`.
  int tokens, run, parts, bands, splits;
  // Of the batch's key heads: all of them, and those whose keys fit in the L2 together.
  int sources, section;
  int items;
};

/// Fills in all but the items and their scratch, unless it declines.
inline Decline describe_job(const MultiHeadCall& call, Job& p) {
  const Index queries = call.q.extent(1), count = call.q.extent(2), width = call.q.extent(3), values = call.v.extent(3);
  const Index keys = call.paging.table ? call.paging.most_keys() : call.k.extent(1);
  const auto scale = float(call.scale * 1.4426950408889634);
  if (call.q.type() != Type::bf16) return "it takes bf16";
  if (call.q.size() == 0 || call.k.size() == 0 || values == 0) return "no array may be empty";
  if ((width | values) % 8 != 0 || greater(width, values) > kMostWidth ||
      !rows_aligned(call.q, call.k, call.v, call.out))
    return "heads must be up to 128 wide, and start and end on 16-byte boundaries";
  if (!(scale >= 0x1p-100f && scale < kInfinity)) return "the scale must be positive";
  for (const ConstView& view : {call.q, call.k, call.v, ConstView{call.out}})
    if (view.stride(1) >= 1 << 30 || view.extent(1) >= 1 << 30) return "it counts tokens and their strides in 30 bits";
  if (keys >= 1 << 30 || call.q.extent(0) * queries * count >= 1 << 30) return "it counts keys and rows in 30 bits";

  const auto array_of = [](const ConstView& view) {
    const auto bytes = [&](int d) { return view.extent(d) > 1 ? 2 * view.stride(d) : 0; };
    return Array{static_cast<std::byte*>(const_cast<void*>(view.data())), bytes(0), bytes(2), std::uint32_t(bytes(1))};
  };
  p = {array_of(call.q), array_of(call.k), array_of(call.v), array_of(call.out), call.paging, call.sinks};
  p.scale = scale, p.out_scale = call.out_scale, p.causal = call.causal;
  p.queries = int(queries), p.keys = int(keys), p.heads = int(count), p.key_heads = int(call.k.extent(2));
  p.width = int(width), p.values = int(values), p.window = int(lesser(call.window, keys));
  p.sources = int(call.q.extent(0) * p.key_heads);
  return nullptr;
}

}  // namespace ferry::tuned::heads
