// Tuned MLA, dense and sparse: what it takes, and how many workers share it.
#include "offload/alignment.hpp"
#include "ops/attention/tuned/schedule.hpp"

namespace ferry::tuned {
namespace {

using namespace attention;

constexpr int kMostGroups = 240;  // which keeps the pieces within 31 MiB

// The tokens of a unit: all of a sequence's in decode, within four workgroups; in prefill, as many as fill one.
Index choose_group(const MlaCall& call) {
  if (call.paging.listed) return 1;
  const Index heads = call.q.extent(1), each = call.paging.tokens_each;
  const Index together = each <= 4 ? lesser(each, 4 * kRows / heads) : 1;
  const Index most = call.paging.starts ? call.q.extent(0) - call.paging.sequences + 1 : each;
  return greater<Index>(greater(together, lesser(kRows / heads, most)), 1);
}

Attend plan_call(const Queue& queue, const MlaCall& call, Carver& carver) {
  if (call.out.size() == 0) return {};
  const Index tokens = call.q.extent(0), heads = call.q.extent(1), group = choose_group(call), rows = group * heads;
  const Index row_blocks = ceil_div(rows, kRows), units = ceil_div(tokens, group);
  // A piece's results are as large as 64 keys. Lists are short, and gain from workers even so.
  const int keys = keys_a_tile(), least = (call.paging.listed ? 64 : 128) / keys;
  const Index most_tiles = tokens * greater<Index>(ceil_div(call.paging.most_keys(), keys), 1);
  Index workers = lesser(lesser(queue.compute_units, kMostGroups) / row_blocks, most_tiles / least);
  // Units of equal length then have whole workers to themselves.
  if (workers % units <= workers / 20) workers -= workers % units;
  workers = greater<Index>(workers, 1);
  const bool cuts = workers > 1 && !(call.paging.equal_lists() && tokens % workers == 0);
  const Index part_rows = cuts ? 2 * workers * rows : 0;
  static_assert(kWidth * sizeof(bf16) <= kCounters * sizeof(Word));
  return {.q = static_cast<const bf16*>(call.q.data()),
          .cache = static_cast<const std::byte*>(call.cache.data()),
          .zeros = reinterpret_cast<const std::byte*>(queue.counters),
          .paging = call.paging,
          .walk = {call.paging, Word(keys)},
          .scale = call.scale * kLog2e,
          .tokens = int(tokens),
          .heads = int(heads),
          .group = int(group),
          .row_blocks = int(row_blocks),
          .workers = int(workers),
          .least_shift = __builtin_ctz(least),
          .charge = units > 2 * workers ? 64 / keys : 0,
          .whole = {static_cast<bf16*>(call.out.data()), static_cast<float*>(call.lse.data())},
          .parts = {carver.take<bf16>(part_rows * kRank), carver.take<float>(part_rows)},
          .splits = cuts ? carver.take<Split>(workers) : nullptr};
}

void launch(const Queue& queue, const MlaCall& call, std::byte* workspace) {
  Carver carver{workspace};
  const Attend p = plan_call(queue, call, carver);
  launch_main_loop(queue, p, kind_of(call.cache) != CacheKind::wide);
  if (p.splits)
    launch_merge(queue, {p.parts.out, p.parts.lse, p.whole, p.splits, Index{p.group} * p.heads, p.heads, kRank},
                 p.workers);
}

// It starts and ends sooner than the main loop, but reads the keys again for each block of heads.
bool narrow_pays(const Queue& queue, const MlaCall& call) {
  const Index blocks = ceil_div(call.q.extent(1), kNarrowHeads);
  return call.q.extent(0) == 1 && blocks > 0 &&
         ceil_div(call.paging.most_keys(), kNarrowKeys) <= 2 * (queue.compute_units / blocks);
}

void launch_narrow(const Queue& queue, const MlaCall& call, std::byte* workspace) {
  Carver carver{workspace};
  const Attend p = describe_narrow(call, queue.compute_units, queue.counters, carver);
  launch_narrow_loop(queue, p, kind_of(call.cache) != CacheKind::wide);
  if (p.workers > 1) launch_merge(queue, merge_of(p), p.tokens);
}

}  // namespace

Offer<MlaCall> mla(const Queue& queue, const MlaCall& call) {
  if (call.q.type() != Type::bf16) return {"q must be bf16"};
  if (call.q.extent(2) != kWidth || call.out.extent(2) != kRank) return {"the width must be 576 and the rank 512"};
  if (!rows_aligned(call.q, call.cache, call.out)) return {"q, the cache and out must start on 16-byte boundaries"};
  if (call.paging.most_keys() >= 1 << 30 || call.q.extent(0) * (call.paging.most_keys() / 32 + 3) >= 1 << 30)
    return {"the tokens times the keys that there is room for must be under 2^35, and those keys under 2^30"};
  Carver counter;
  const bool narrow = narrow_pays(queue, call);
  narrow ? describe_narrow(call, queue.compute_units, nullptr, counter) : plan_call(queue, call, counter);
  return {nullptr, counter.bytes(), narrow ? launch_narrow : launch};
}

}  // namespace ferry::tuned
