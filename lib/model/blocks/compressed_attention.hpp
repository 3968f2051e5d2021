// DeepSeek-V4's attention: over a window, and over keys that are pooled from groups of tokens.
#pragma once

#include "lib/model/blocks/latent_attention.hpp"

namespace ferry {

struct CompressedAttentionConfig {
  /// Groups overlap in the layers that have an indexer.
  Index span() const { return indexer.keys > 0 ? 2 * ratio : ratio; }

  Index heads = 0, width = 0, query_rank = 0;
  Index groups = 0, group_rank = 0;  // of the output's first projection
  Index window = 0;
  Index ratio = 0;  // the tokens of a pooled key; or 0, if there are none
  RopeConfig rope = {};
  IndexerConfig indexer = {};
};

std::unique_ptr<LayerBlock> load_block(const CompressedAttentionConfig& config, const LayerSource& source);

}  // namespace ferry
