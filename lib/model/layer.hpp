// A layer: its blocks, each between a read and a write of the residual stream.
#pragma once

#include "lib/model/blocks/block.hpp"

namespace ferry {

struct Sublayer {
  void forward(Step& step) const {
    block->forward(step, residual.read(step));
    residual.write(step);
  }

  Residual residual;
  std::unique_ptr<LayerBlock> block;
};

struct Layer {
  /// There is a loader for each site. `type` is that of the activations.
  Layer(const Config& config, Index index, const DecoderOptions& options, const Placement& placement,
        std::span<Loader> loaders, Type type);

  void allocate(Allocator& allocator);
  void forward(Step& step) const;

  Index index, site;
  Sublayer attention, feed_forward;
  Index bytes = 0, cache_bytes = 0;  // the former of the weights on its site
};

/// The tensors of a layer. The MTP layer is the one after the last.
Module layer_module(const Config& config, Loader& loader, Type type, Index index);

/// The module has the norm's gain, and any connection's tensors under the prefix `connection`. One that `only_reads`
/// ends the model. `factor` goes on the gain.
Residual load_residual(const Config& config, const Module& module, const char* norm, const std::string& connection,
                       bool only_reads = false, float factor = 1);

}  // namespace ferry
