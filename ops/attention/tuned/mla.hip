// Tuned MLA, dense and sparse: what it takes, and how many workers share it.
#include "offload/alignment.hpp"
#include "ops/attention/tuned/schedule.hpp"

namespace ferry::tuned {
namespace {

using namespace attention;

constexpr int kMostWorkgroups = 240;  // which keeps the pieces within 31 MiB

// The tokens of a unit: all of a sequence's in decode, within four workgroups; in prefill, as many as fill one.
Index choose_group(const MlaCall& call) {
  if (call.paging.listed) return 1;
  const Index heads = call.q.extent(1), each = call.paging.tokens_each;
  const Index together = each <= 4 ? lesser(each, 4 * kRows / heads) : 1;
  const Index most = call.paging.starts ? call.q.extent(0) - call.paging.sequences + 1 : each;
  return greater<Index>(greater(together, lesser(kRows / heads, most)), 1);
}

Attend plan_call(Pass& pass, const MlaCall& call) {
  if (call.out.size() == 0) return {};
  const Index tokens = call.q.extent(0), heads = call.q.extent(1), group = choose_group(call), rows = group * heads;
  const Index row_blocks = ceil_div(rows, kRows), units = ceil_div(tokens, group);
  // A piece's results are as large as 64 keys. Lists are short, and gain from workers even so.
  const int keys = keys_a_tile(pass, kind_of(call.cache) != CacheKind::wide),
            least = (call.paging.listed ? 64 : 128) / keys;
  const Index most_tiles = tokens * greater<Index>(ceil_div(call.paging.most_keys(), keys), 1);
  Index workers = lesser(lesser(pass.compute_units, kMostWorkgroups) / row_blocks, most_tiles / least);
  // Units of equal length then have whole workers to themselves.
  if (workers % units <= workers / 20) workers -= workers % units;
  workers = greater<Index>(workers, 1);
  const bool cuts = workers > 1 && !(call.paging.equal_lists() && tokens % workers == 0);
  // Whether or not it cuts, as a query of the workspace may have no lengths to look at.
  const Index part_rows = workers > 1 ? 2 * workers * rows : 0;
  Split* splits = pass.carver.take<Split>(workers);
  static_assert(kWidth * sizeof(bf16) <= kCounters * sizeof(Word));
  return {.q = static_cast<const bf16*>(call.q.data()),
          .zeros = reinterpret_cast<const std::byte*>(pass.counters),
          .caches = Caches{call},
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
          .parts = {pass.carver.take<bf16>(part_rows * kRank), pass.carver.take<float>(part_rows)},
          .splits = cuts ? splits : nullptr};
}

void launch(Pass& pass, const MlaCall& call) {
  const Attend p = plan_call(pass, call);
  launch_main_loop(pass, p, kind_of(call.cache) != CacheKind::wide);
  if (p.splits)
    launch_merge(pass, {p.parts.out, p.parts.lse, p.whole, p.splits, Index{p.group} * p.heads, p.heads, kRank},
                 p.workers);
}

// It starts and ends sooner than the main loop, but reads the keys again for each block of heads.
bool narrow_pays(Pass& pass, const MlaCall& call) {
  const Index blocks = ceil_div(call.q.extent(1), kNarrowHeads);
  return call.q.extent(0) == 1 && blocks > 0 &&
         ceil_div(call.paging.most_keys(), kNarrowKeys) <= 2 * (pass.compute_units / blocks);
}

void launch_narrow(Pass& pass, const MlaCall& call) {
  const Attend p = describe_narrow(call, pass.compute_units, pass.counters, pass.carver);
  launch_narrow_loop(pass, p, kind_of(call.cache) != CacheKind::wide);
  if (p.workers > 1) launch_merge(pass, merge_of(p), p.tokens);
}

}  // namespace

Decline mla(Pass& pass, const MlaCall& call) {
  if (call.q.type() != Type::bf16) return "q must be bf16";
  if (call.q.extent(2) != kWidth || call.out.extent(2) != kRank) return "the width must be 576 and the rank 512";
  if (!rows_aligned(call.q, call.cache, call.out)) return "q, the cache and out must start on 16-byte boundaries";
  if (call.paging.most_keys() >= 1 << 30 || call.q.extent(0) * (call.paging.most_keys() / 32 + 3) >= 1 << 30)
    return "the tokens times the keys that there is room for must be under 2^35, and those keys under 2^30";
  narrow_pays(pass, call) ? launch_narrow(pass, call) : launch(pass, call);
  return nullptr;
}

}  // namespace ferry::tuned
