#include "ops/common/paging.hpp"

#include "offload/call.hpp"
#include "ops/common/cache_layout.hpp"

namespace ferry {
namespace {

void check_packed(Call& call, std::string_view name, const ConstView& cache, Index width, Packing packing) {
  call.dense(name, cache, {Type::e4m3, Type::e2m1x2}, {kAny, kAny, kAny});
  const CacheKind kind = kind_of(cache);
  const bool latent = kind == CacheKind::latent_fp8;
  const bool known =
      latent ? packing != Packing::keys : packing != Packing::latent && cache.extent(2) == packed::key_bytes(kind) + 4;
  call.require(known, "{} is {} with rows of {} bytes; expected {}", name, name_of(cache.type()), cache.extent(2),
               packing == Packing::latent ? "e4m3 with 656"
               : packing == Packing::keys ? "e4m3 with 132, or e2m1x2 with 68"
                                          : "e4m3 with 656 or 132, or e2m1x2 with 68");
  const Index held = latent ? packed::kWidth : packed::kBlock;
  call.require(width == kAny || width == held, "{} is packed for a width of {}, not {}", name, held, width);
  call.require(latent || cache.extent(1) % 4 == 0, "{} has pages of {} rows; packed keys need a multiple of 4", name,
               cache.extent(1));
  call.require(std::uintptr_t(cache.data()) % 16 == 0, "{} is packed, and must start on a 16-byte boundary", name);
}

}  // namespace

void check_cache(Call& call, std::string_view name, const ConstView& cache, std::initializer_list<Type> types,
                 Index width, Packing packing) {
  call.require(width < 1 << 30, "rows have {} entries; expected under 2^30", width);
  if (cache && kind_of(cache) != CacheKind::wide) {
    check_packed(call, name, cache, width, packing);
  } else {
    call.dense(name, cache, types, {kAny, kAny, width});
  }
  call.require(cache.extent(1) > 0, "{} has pages of no rows", name);
  call.require(greater<Index>(cache.extent(0), 1) * cache.extent(1) <= INT32_MAX,
               "{} has shape {}; expected fewer than 2^31 slots", name, describe(cache.extents()));
}

Paging check_batch(Call& call, const Batch& batch, Index tokens, const ConstView& cache) {
  call.rows("page_table", batch.page_table, {Type::i32}, {kAny, kAny});
  const Index sequences = batch.page_table.extent(0);
  call.require(batch.page_table.extent(1) <= INT32_MAX, "page_table has 2^31 or more pages a sequence");
  call.require(tokens <= INT32_MAX && sequences <= INT32_MAX, "there are 2^31 or more tokens or sequences");
  call.rows("lengths", batch.lengths, {Type::i32}, {sequences});
  call.require(sequences > 0 || tokens == 0, "there are {} tokens and no sequence", tokens);
  if (batch.starts) {
    call.rows("starts", batch.starts, {Type::i32}, {sequences + 1});
  } else {
    call.require(tokens == 0 || tokens % sequences == 0, "{} tokens do not divide among {} sequences: give starts",
                 tokens, sequences);
  }
  const auto integers = [](const ConstView& view) { return static_cast<const std::int32_t*>(view.data()); };
  return {.table = integers(batch.page_table),
          .lengths = integers(batch.lengths),
          .starts = integers(batch.starts),
          .width = batch.page_table.extent(1),
          .stride = batch.page_table.stride(0),
          .sequences = std::int32_t(sequences),
          .tokens_each = std::int32_t(tokens / greater<Index>(sequences, 1)),
          .pages = std::int32_t(cache.extent(0)),
          .page_size = std::int32_t(cache.extent(1))};
}

Paging check_slots(Call& call, const ConstView& slots, const ConstView& cache) {
  call.require(slots.extent(0) <= INT32_MAX && slots.extent(1) <= INT32_MAX,
               "there are 2^31 or more tokens, or slots a token");
  return {.table = static_cast<const std::int32_t*>(slots.data()),
          .width = slots.extent(1),
          .stride = slots.stride(0),
          .pages = std::int32_t(cache.extent(0)),
          .page_size = std::int32_t(cache.extent(1)),
          .listed = true};
}

}  // namespace ferry
