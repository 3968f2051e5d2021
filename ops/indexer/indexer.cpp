#include <ferry/indexer.hpp>

#include "offload/alignment.hpp"
#include "offload/call.hpp"
#include "ops/common/cache_layout.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry {

void run_scores(Call& call, const ScoresCall& arguments) {
  if (!call.run_tuned(tuned::index_scores, arguments))
    call.run_portable([&](const Launch& launch) { index_scores_omp(launch, arguments); });
}

void run_top_k(Call& call, const TopKCall& arguments) {
  if (call.run_tuned(tuned::top_k, arguments)) return;
  call.run_portable(top_k_omp_workspace(call.launch(), arguments), [&](const Launch& launch, std::byte* workspace) {
    top_k_omp(launch, arguments, workspace);
    if (arguments.paging) find_slots_omp(launch, arguments.positions, *arguments.paging, arguments.positions);
  });
}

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
  run_scores(call, {q, weights, cache, paging, scale, scores});
}

void top_k(Context& ctx, ConstView scores, ConstView lengths, View positions) {
  Call call{ctx, "top_k"};
  call.rows("scores", scores, {Type::f32, Type::bf16}, {kAny, kAny});
  call.require(scores.extent(1) <= INT32_MAX, "scores has 2^31 or more columns");
  if (lengths) call.rows("lengths", lengths, {Type::i32}, {scores.extent(0)});
  call.output_dense("positions", positions, {Type::i32}, {scores.extent(0), kAny});
  run_top_k(call, {scores, lengths, positions});
}

}  // namespace ferry
