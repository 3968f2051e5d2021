// Grouped-query attention (GQA), of which multi-head attention is a case.
#pragma once

#include <memory>

#include "lib/model/blocks/rope.hpp"

namespace ferry {

class LayerBlock;
struct LayerSource;

struct GroupedAttentionConfig {
  Index heads = 0, key_heads = 0, width = 0;
  RopeConfig rope;
  float softmax_scale = 0;
};

std::unique_ptr<LayerBlock> load_block(const GroupedAttentionConfig& config, const LayerSource& source);

}  // namespace ferry
