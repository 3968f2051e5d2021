#include "lib/model/load/inventory.hpp"

#include <algorithm>

#include "lib/model/blocks/stored_experts.hpp"
#include "lib/model/model.hpp"
#include "offload/text.hpp"

namespace ferry::internal {
namespace {

// Layers past the last are the MTP layer's, or the config has been cut down.
bool is_in_a_module_that_runs(const std::string& name, const Config& config) {
  for (const char* module : {"model.embed_tokens.", "model.norm.", "model.hc_head.", "lm_head."})
    if (name.starts_with(module)) return true;
  for (std::size_t l = 0; l < config.layers.size(); ++l)
    if (name.starts_with(fmt::format("model.layers.{}.", l))) {
      const auto* attention = config.layers[l].find<LatentAttentionConfig>();
      const bool shares_indexer = attention && attention->indexer.keys > 0 && !attention->own_indexer;
      return !shares_indexer || name.find(".indexer.") == std::string::npos;
    }
  return false;
}

bool changes_nothing(const Tensor& tensor) {
  const std::string& name = tensor.name;
  if (tensor.bytes == 0 || is_scale_of_activations(name) || name.find(".rotary_emb.") != std::string::npos ||
      name.ends_with("._extra_state"))
    return true;
  if ((!name.ends_with("bias") && !name.ends_with("zero_point")) || tensor.bytes > 1 << 26) return false;
  return InputFile{tensor.file}.read_text(tensor.offset, tensor.bytes).find_first_not_of('\0') == std::string::npos;
}

}  // namespace

void check_weights(const Config& config, const TensorIndex& tensors) {
  Arena counter;
  Loader checker{tensors, config.fp8_block, counter};
  const Model model{config, {}, {}, {&checker, 1}, Type::f32};
  for (const auto& [name, tensor] : tensors.all())
    if (!checker.found().contains(&tensor) && is_in_a_module_that_runs(name, config) && !changes_nothing(tensor))
      fail("{}: tensor {} would change the result, but a {} model with this {} has no place for it",
           tensor.file.string(), excerpt(name), config.model_type, tensor.source_of_settings);
}

Inventory take_inventory(const Config& config, const TensorIndex& tensors) {
  Arena counter;
  Loader reader{tensors, config.fp8_block, counter};
  Index layers = std::ssize(config.layers);
  const Model model{config, {}, {}, {&reader, 1}, Type::f32};
  try {
    const Layer mtp{config, layers, {}, {}, {&reader, 1}, Type::f32};
    ++layers;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a model runs without one
  }
  Inventory inventory{reader.found()};
  for (Index l = 0; l < layers; ++l) {
    const LayerConfig layer = config.layer(l);
    const auto* experts = layer.find<RoutedExpertsConfig>();
    if (!experts) continue;
    const StoredExperts stored{
        *experts, layer_module(config, reader, Type::f32, l), config.hidden, {0, experts->count}};
    for (Index e = 0; e < experts->count; ++e)
      for (int m = 0; m < 3; ++m)
        inventory.experts[stored.matrices[m][e].values].push_back(
            {stored.name_of(e, m), stored.matrices[m][e], Component(m), e});
  }
  return inventory;
}

}  // namespace ferry::internal
