// What the blocks with packed caches share.
#pragma once

#include "lib/model/blocks/block.hpp"
#include "offload/text.hpp"
#include "ops/common/cache_layout.hpp"

namespace ferry {

/// Attention's cache can be packed if the model `fits`, which takes what is `needed`.
inline void check_caches(const CacheOptions& formats, bool fits, std::string_view needed, const std::string& own,
                         const IndexerConfig& indexer) {
  if (formats.latent == CacheFormat::fp4) fail("Decoder: the latent cache has no FP4 format");
  if (formats.latent == CacheFormat::fp8 && !fits)
    fail("Decoder: an FP8 cache needs {}, but the model has {}", needed, own);
  if ((formats.keys != CacheFormat::wide || formats.hadamard) && indexer.keys > 0 && indexer.width != packed::kBlock)
    fail("Decoder: packed or rotated keys need index_head_dim 128, but the model has {}", indexer.width);
}

inline View take_indexer_cache(Allocator& allocator, Index site, CacheFormat format, Index width,
                               Index rows = kPageSize) {
  if (format == CacheFormat::wide) return allocator.cache(site, allocator.type, width, false, rows);
  const bool fp4 = format == CacheFormat::fp4;
  return allocator.cache(site, fp4 ? Type::e2m1x2 : Type::e4m3,
                         packed::key_bytes(fp4 ? CacheKind::keys_fp4 : CacheKind::keys_fp8) + 4, false, rows);
}

}  // namespace ferry
