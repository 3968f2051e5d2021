// The indexer's kernel, for any kind of products.
#pragma once

#include "offload/alignment.hpp"
#include "offload/hip/pass.hpp"
#include "ops/indexer/tuned/scorer.hpp"

namespace ferry::tuned::scoring {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): each target has its own kernels

constexpr int kWaves = 4, kResident = 3;

template <class Key, class Products>
__global__ __launch_bounds__(kWaves* kWaveWidth, kResident) void score_keys(Score p) {
  begin_kernel();
  Scorer<Key, Products, kWaves>::run(p, blockIdx.x);
}

// The heads that fit in shared memory: those of four of DeepSeek's queries, or of three.
constexpr Index kMostHeads = kTarget.shared_bytes > 64 << 10 ? 256 : 192;

template <class Key, class Products>
void launch(Pass& pass, const ScoresCall& call) {
  Score p = describe_scores(call);
  if (p.tokens == 0 || p.columns == 0) return;
  const Index longest = call.paging.starts ? p.tokens - call.paging.sequences + 1 : call.paging.tokens_each;
  p.group = int(clamp_index(longest, 1, lesser<Index>(kMostHeads / p.padded_heads, p.tokens)));
  // Several rounds of workgroups even out ragged lengths, but each should have a few steps to hide its start behind.
  const Index resident = kResident * pass.compute_units, groups = ceil_div(p.tokens, p.group);
  const Index blocks = ceil_div(p.columns, Scorer<Key, Products, kWaves>::kBlockKeys);
  p.shares = int(clamp_index(greater(resident / groups, lesser(3 * resident / groups, blocks / 8)), 1, blocks));
  pass.launch("index_scores", score_keys<Key, Products>,
              {Index{p.tokens} * p.shares, kWaves * kWaveWidth, shared_bytes(p)}, p);
}

template <class WideProducts, class PackedProducts>
Decline score_with(Pass& pass, const ScoresCall& call) {
  if (call.q.type() != Type::bf16) return "q must be bf16";
  if (call.q.extent(2) != packed::kBlock) return "the width must be 128";
  if (call.q.extent(1) < 1 || call.q.extent(1) > 128) return "there must be 1 to 128 heads";
  if (call.paging.pages == 0 || call.paging.page_size % 16 != 0 || call.paging.page_size > 1 << 20)
    return "the cache must have pages, of a multiple of 16 rows up to 2^20";
  const CacheKind kind = kind_of(call.cache);
  if (!rows_aligned(call.q, call.cache.slice(1, 0, 1))) return "q and the cache must start on 16-byte boundaries";
  (kind == CacheKind::wide       ? launch<Bf16Key, WideProducts>
   : kind == CacheKind::keys_fp8 ? launch<Fp8Key, PackedProducts>
                                 : launch<Fp4Key, PackedProducts>)(pass, call);
  return nullptr;
}

}  // namespace
}  // namespace ferry::tuned::scoring
