#include "lib/model/layer.hpp"

#include "offload/text.hpp"

namespace ferry {

Module layer_module(const Config& config, Loader& loader, Type type, Index index) {
  const bool is_apart = config.hyper && index == std::ssize(config.layers);
  return {loader, type, is_apart ? "model.mtp.0." : fmt::format("model.layers.{}.", index)};
}

Residual load_residual(const Config& c, const Module& module, const char* norm, const std::string& connection,
                       bool only_reads, float factor) {
  Residual residual{{module.gain(norm, c.hidden, factor), c.norm_eps}};
  if (!c.hyper) return residual;
  const Index n = c.hyper->streams, rows = only_reads ? n : 2 * n + n * n;
  residual.connection = {module.floats(connection + "fn", {rows, n * c.hidden}, Form::wide_matrix),
                         module.floats(connection + "base", {rows}, Form::bias),
                         module.floats(connection + "scale", {only_reads ? 1 : 3}, Form::gain),
                         c.norm_eps,
                         c.hyper->eps,
                         c.hyper->rounds};
  return residual;
}

Layer::Layer(const Config& c, Index index, const DecoderOptions& options, const Placement& placement,
             std::span<Loader> loaders, Type type)
    : index(index), site(placement.site_of(index)) {
  const LayerSource source{c,
                           options,
                           placement,
                           site,
                           layer_module(c, loaders[site], type, index),
                           layer_module(c, loaders[placement.last_site], type, index)};
  const auto load = [&](const auto& block) { return load_block(block, source); };
  const LayerConfig layer = c.layer(index);
  const Index before = loaders[site].arena().bytes();
  attention.residual = load_residual(c, source.module, "input_layernorm", "attn_hc.");
  feed_forward.residual = load_residual(c, source.module, "post_attention_layernorm", "ffn_hc.");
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
