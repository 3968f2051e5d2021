#include <ferry/cache.hpp>

#include "offload/call.hpp"
#include "ops/attention/kernels.hpp"

namespace ferry {

RowJob cache_job(const ConstView& rows, const View& cache) {
  return {.from = rows.data(),
          .from_type = rows.type(),
          .from_token = rows.stride(0),
          .heads = 1,
          .width = int(rows.extent(1)),
          .to = cache.data(),
          .to_type = cache.type(),
          .kind = kind_of(cache),
          .to_token = cache.stride(0),
          .page_size = std::int32_t(cache.extent(1))};
}

RowJob query_job(const ConstView& q, const View& out) {
  return {.from = q.data(),
          .from_type = q.type(),
          .from_token = q.stride(0),
          .from_head = q.stride(1),
          .heads = int(q.extent(1)),
          .width = int(q.extent(2)),
          .to = out.data(),
          .to_type = out.type(),
          .to_token = out.stride(0),
          .to_head = out.stride(1)};
}

void run_rows(Call& call, const RowsCall& arguments) {
  if (!call.run_tuned(arguments))
    call.run_portable(
        [&](const Launch& launch) { write_rows_omp(alone_if_short(launch, arguments.tokens.count << 17), arguments); });
}

void write_cache(Context& ctx, ConstView rows, ConstView slots, View cache) {
  Call call{ctx, "write_cache"};
  call.rows("rows", rows, {Type::f32, Type::bf16}, {kAny, kAny});
  call.rows("slots", slots, {Type::i32}, {rows.extent(0)});
  check_cache(call, "cache", cache, {Type::f32, Type::bf16}, rows.extent(1), Packing::either);
  call.writes("cache");
  const Paging paging = check_slots(call, slots.reshape({rows.extent(0), 1}), cache);
  run_rows(call, {{cache_job(rows, cache)}, {.count = rows.extent(0), .paging = paging}});
}

void find_slots(Context& ctx, ConstView positions, const Batch& batch, ConstView cache, View slots) {
  Call call{ctx, "find_slots"};
  call.dense("positions", positions, {Type::i32}, {kAny, kAny});
  call.output_dense("slots", slots, {Type::i32}, positions.extents(), {"positions"});
  check_cache(call, "cache", cache, {Type::f32, Type::bf16}, kAny, Packing::either);
  const Paging paging = check_batch(call, batch, positions.extent(0), cache);
  if (call.run_tuned(SlotsCall{positions, paging, slots})) return;
  call.run_portable([&](const Launch& launch) { find_slots_omp(launch, positions, paging, slots); });
}

}  // namespace ferry
