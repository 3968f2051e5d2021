// Multi-head latent attention (MLA), dense or over the keys that an indexer selects.
#pragma once

#include <memory>

#include "lib/model/blocks/rope.hpp"

namespace ferry {

class LayerBlock;
struct LayerSource;

struct IndexerConfig {
  Index heads = 0, width = 0, keys = 0;  // all 0 if the model has none
  Pairing pairing = Pairing::half_split;
};

struct LatentAttentionConfig {
  Index heads = 0, latent_rank = 0;
  Index query_rank = 0;                    // 0 if queries come straight from the input
  Index plain_width = 0, value_width = 0;  // of one head
  RopeConfig rope;
  float softmax_scale = 0, latent_norm_eps = 0;
  IndexerConfig indexer;
  bool own_indexer = false;  // or else it takes the selection of the last layer that has one
};

std::unique_ptr<LayerBlock> load_block(const LatentAttentionConfig& config, const LayerSource& source);

}  // namespace ferry
