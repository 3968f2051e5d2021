// A SwiGLU MLP that every token takes.
#pragma once

#include <ferry/fused.hpp>

#include <memory>

namespace ferry {

class LayerBlock;
struct LayerSource;
struct Module;

struct DenseMlpConfig {
  Index inner = 0;
};

std::unique_ptr<LayerBlock> load_block(const DenseMlpConfig& config, const LayerSource& source);

/// This rank's part of one, which may be absent.
Mlp load_mlp(const Module& module, Index inner, const LayerSource& source);

}  // namespace ferry
