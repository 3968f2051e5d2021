// Where the bytes of a packed cache lie, for kernels of both kinds. <ferry/cache.hpp> describes the formats.
#pragma once

#include <ferry/view.hpp>

#include <cstdint>

#include "offload/integers.hpp"

namespace ferry {

enum class CacheKind { wide, latent_fp8, keys_fp8, keys_fp4, pooled_fp8 };

namespace packed {

/// Entries under one FP8 scale, and in an indexer's key.
constexpr int kBlock = 128;
constexpr int kRank = 512, kWidth = 576;
/// Offsets in a latent row, and its size.
constexpr int kScales = kRank, kRotary = kScales + 4 * kRank / kBlock, kLatentBytes = kRotary + 2 * (kWidth - kRank);

/// Of a pooled row: its entries in FP8, those under one scale, and the bytes of its values and of its scales.
constexpr int kPooledCodes = 448, kPooledBlock = 64, kPooledValues = 576, kPooledScales = 8;

/// Of a key, without its 4 bytes of scales.
constexpr int key_bytes(CacheKind kind) { return kind == CacheKind::keys_fp4 ? kBlock / 2 : kBlock; }

/// Offsets from the start of the cache.
struct KeyPlace {
  Index values, scales;
};
constexpr KeyPlace key_place(CacheKind kind, Index page, Index row, Index page_size) {
  const Index start = page * page_size * (key_bytes(kind) + 4);
  return {start + row * key_bytes(kind), start + page_size * key_bytes(kind) + 4 * row};
}
constexpr KeyPlace pooled_place(std::int32_t slot, std::int32_t page_size, Index page_bytes) {
  const Index start = slot / page_size * page_bytes, row = slot % page_size;
  return {start + row * kPooledValues, start + Index{page_size} * kPooledValues + row * kPooledScales};
}

}  // namespace packed

/// Of a cache that is valid, or else the format that it comes nearest to.
inline CacheKind kind_of(const ConstView& cache) {
  if (cache.type() == Type::e2m1x2) return CacheKind::keys_fp4;
  if (cache.type() != Type::e4m3) return CacheKind::wide;
  const Index bytes = cache.extent(cache.rank() - 1);
  if (bytes == packed::kPooledValues + packed::kPooledScales) return CacheKind::pooled_fp8;
  return bytes == packed::kLatentBytes ? CacheKind::latent_fp8 : CacheKind::keys_fp8;
}

}  // namespace ferry
