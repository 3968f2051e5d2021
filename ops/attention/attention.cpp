#include <ferry/attention.hpp>

#include <cmath>

#include "offload/alignment.hpp"
#include "offload/call.hpp"
#include "ops/attention/kernels.hpp"

namespace ferry {

void check_mla(Call& call, const ConstView& q, const ConstView& cache, float scale, const View& out, const View& lse) {
  call.dense("q", q, {Type::f32, Type::bf16}, {kAny, kAny, kAny});
  check_cache(call, "cache", cache, {q.type()}, q.extent(2), Packing::latent);
  call.require(q.extent(1) < 1 << 20, "q has {} heads; expected under 2^20", q.extent(1));
  call.output_dense("out", out, {q.type()}, {q.extent(0), q.extent(1), kAny});
  call.require(out.extent(2) >= 1 && out.extent(2) <= q.extent(2), "out has rank {}; expected 1 to the keys' width, {}",
               out.extent(2), q.extent(2));
  if (kind_of(cache) != CacheKind::wide) {
    call.require(out.extent(2) == packed::kRank, "out has rank {}; a packed cache needs 512", out.extent(2));
    call.require(rows_aligned(q, out), "with a packed cache, q and out must start on 16-byte boundaries");
  }
  if (lse) call.output_dense("lse", lse, {Type::f32}, {q.extent(0), q.extent(1)});
  call.require(std::isfinite(scale), "scale is {}; expected a finite number", scale);
}

void mla_dense(Context& ctx, ConstView q, ConstView cache, const Batch& batch, float scale, View out, View lse) {
  Call call{ctx, "mla_dense"};
  check_mla(call, q, cache, scale, out, lse);
  call.run(MlaCall{q, cache, check_batch(call, batch, q.extent(0), cache), scale, out, lse}, mla_omp);
}

void mla_sparse(Context& ctx, ConstView q, ConstView cache, ConstView slots, float scale, View out, View lse) {
  Call call{ctx, "mla_sparse"};
  check_mla(call, q, cache, scale, out, lse);
  call.rows("slots", slots, {Type::i32}, {q.extent(0), kAny});
  call.run(MlaCall{q, cache, check_slots(call, slots, cache), scale, out, lse}, mla_omp);
}

void merge_attention(Context& ctx, ConstView parts, ConstView part_lse, View out, View lse) {
  Call call{ctx, "merge_attention"};
  call.dense("parts", parts, {Type::f32, Type::bf16}, {kAny, kAny, kAny, kAny});
  const Index tokens = parts.extent(1), heads = parts.extent(2);
  call.require(parts.extent(3) > 0, "parts has rank 0; expected 1 or more");
  call.dense("part_lse", part_lse, {Type::f32}, {parts.extent(0), tokens, heads});
  call.output_dense("out", out, {Type::f32, Type::bf16}, {tokens, heads, parts.extent(3)});
  if (lse) call.output_dense("lse", lse, {Type::f32}, {tokens, heads});
  call.run(MergeCall{parts, part_lse, out, lse}, merge_attention_omp);
}

}  // namespace ferry
