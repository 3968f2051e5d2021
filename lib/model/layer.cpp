#include "lib/model/layer.hpp"

#include "offload/text.hpp"

namespace ferry {

Module layer_module(Loader& loader, Type type, Index index) {
  return {loader, type, fmt::format("model.layers.{}.", index)};
}

Layer::Layer(const Config& c, Index index, const DecoderOptions& options, const Placement& placement,
             std::span<Loader> loaders, Type type)
    : index(index), site(placement.site_of(index)) {
  const LayerSource source{c,
                           options,
                           placement,
                           site,
                           layer_module(loaders[site], type, index),
                           layer_module(loaders[placement.last_site], type, index)};
  const auto load = [&](const auto& block) { return load_block(block, source); };
  const LayerConfig layer = c.layer(index);
  const Index before = loaders[site].arena().bytes();
  attention.residual = {{source.module.gain("input_layernorm", c.hidden), c.norm_eps}};
  feed_forward.residual = {{source.module.gain("post_attention_layernorm", c.hidden), c.norm_eps}};
  attention.block = std::visit(load, layer.attention);
  feed_forward.block = std::visit(load, layer.feed_forward);
  bytes = loaders[site].arena().bytes() - before;
}

void Layer::allocate(Allocator& allocator) {
  const Index before = allocator.cache_bytes();
  allocator.use(site);
  attention.block->allocate(allocator, site);
  feed_forward.block->allocate(allocator, site);
  cache_bytes = allocator.cache_bytes() - before;
}

void Layer::forward(Step& step) const {
  step.enter(index, site);
  attention.forward(step);
  feed_forward.forward(step);
}

}  // namespace ferry
