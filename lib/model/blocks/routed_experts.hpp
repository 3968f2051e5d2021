// A mixture of experts (MoE): a router, the experts that it chooses among, and any that every token takes.
#pragma once

#include <ferry/moe.hpp>

#include <memory>

#include "ops/common/epilogue.hpp"

namespace ferry {

class LayerBlock;
struct LayerSource;

struct RoutedExpertsConfig {
  Index count = 0, a_token = 0, inner = 0, shared = 0;
  Routing routing = {};  // without the bias, which is a weight
  Glu glu = {};
  bool by_token = false;     // whether a table gives the experts of each id
  bool biases = false;       // of the router and of the experts
  bool interleaved = false;  // whether a stacked tensor has gate and up in alternate rows, and is transposed if wide
};

std::unique_ptr<LayerBlock> load_block(const RoutedExpertsConfig& config, const LayerSource& source);

}  // namespace ferry
