// Grouped-query attention (GQA), of which multi-head attention is a case.
#pragma once

#include <memory>

#include "lib/model/blocks/rope.hpp"

namespace ferry {

class LayerBlock;
struct LayerSource;

struct GroupedAttentionConfig {
  Index heads = 0, key_heads = 0, width = 0;
  RopeConfig rope = {};
  float softmax_scale = 0, out_scale = 1;
  Index window = 0;  // if not 0, a token sees this many keys, its own included
  bool qkv_bias = false, out_bias = false;
  bool qk_norm = false;  // an RMS norm of each head's query and key, before RoPE
  bool sinks = false;    // for each head, a learned score that joins the softmax and has no value
};

std::unique_ptr<LayerBlock> load_block(const GroupedAttentionConfig& config, const LayerSource& source);

}  // namespace ferry
