// A layer: its blocks, each between a read and a write of the residual stream.
#pragma once

#include "lib/model/blocks/block.hpp"

namespace ferry {

struct Sublayer {
  void forward(Step& step) const {
    block->forward(step, residual.read(step));
    residual.write(step);
  }

  AddResidual residual;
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

/// The tensors of a layer. The MTP layer is stored as one more.
Module layer_module(Loader& loader, Type type, Index index);

}  // namespace ferry
