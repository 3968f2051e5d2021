#include "lib/model/inventory.hpp"

#include <algorithm>

#include "lib/model/weights.hpp"
#include "offload/text.hpp"

namespace ferry::internal {
namespace {

// Layers past the last are the MTP layer's, or the config has been cut down.
bool is_in_a_module_that_runs(const std::string& name, const Config& config) {
  for (const char* module : {"model.embed_tokens.", "model.norm.", "lm_head."})
    if (name.starts_with(module)) return true;
  for (std::size_t l = 0; l < config.layers.size(); ++l)
    if (name.starts_with(fmt::format("model.layers.{}.", l)))
      return config.layers[l].keys != KeyChoice::earlier_indexer || name.find(".indexer.") == std::string::npos;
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
  load_weights({&checker, 1}, config, {}, Type::f32, false);
  for (const auto& [name, tensor] : tensors.all())
    if (!checker.has_found(tensor) && is_in_a_module_that_runs(name, config) && !changes_nothing(tensor))
      fail("{}: tensor {} would change the result, but a {} model with this config.json has no place for it",
           tensor.file.string(), excerpt(name), config.model_type);
}

}  // namespace ferry::internal
