#include <ferry/indexer.hpp>

#include "offload/alignment.hpp"
#include "offload/call.hpp"
#include "ops/common/cache_layout.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry {

void index_scores(Context& ctx, ConstView q, ConstView weights, ConstView cache, const Batch& batch, float scale,
                  View scores) {
  Call call{ctx, "index_scores"};
  call.rows("q", q, {Type::f32, Type::bf16}, {kAny, kAny, kAny});
  call.require(q.size() == 0 || q[0].contiguous(), "q has strides {}; expected each token's heads to be contiguous",
               describe(q.strides()));
  call.dense("weights", weights, {Type::f32}, {q.extent(0), q.extent(1)});
  check_cache(call, "cache", cache, {q.type()}, q.extent(2), Packing::keys);
  call.require(kind_of(cache) == CacheKind::wide || rows_aligned(q),
               "with a packed cache, the rows of q must start on 16-byte boundaries");
  const Paging paging = check_batch(call, batch, q.extent(0), cache);
  call.output_rows("scores", scores, {Type::f32}, {q.extent(0), kAny});
  call.run(ScoresCall{q, weights, cache, paging, scale, scores}, index_scores_omp);
}

void top_k(Context& ctx, ConstView scores, ConstView lengths, View positions) {
  Call call{ctx, "top_k"};
  call.rows("scores", scores, {Type::f32, Type::bf16}, {kAny, kAny});
  call.require(scores.extent(1) <= INT32_MAX, "scores has 2^31 or more columns");
  if (lengths) call.rows("lengths", lengths, {Type::i32}, {scores.extent(0)});
  call.output_dense("positions", positions, {Type::i32}, {scores.extent(0), kAny});
  call.run(TopKCall{scores, lengths, positions}, top_k_omp);
}

}  // namespace ferry
