#include "lib/model/config.hpp"

#include "lib/checkpoint/gguf.hpp"
#include "lib/checkpoint/quantization.hpp"
#include "lib/model/families/family.hpp"
#include "lib/model/generation_config.hpp"
#include "lib/model/gguf_config.hpp"
#include "offload/files/file.hpp"

namespace ferry {
namespace {

// Without what only tells how the file was saved.
std::uint64_t digest_of(Json settings) {
  for (const char* key : {"_name_or_path", "transformers_version", "_from_model_config"}) settings.erase(key);
  return std::hash<std::string>{}(settings.dump());
}

}  // namespace

LayerConfig Config::layer(Index index) const {
  if (index < std::ssize(layers)) return layers[index];
  if (mtp_layer) return *mtp_layer;
  const auto* experts = find<RoutedExpertsConfig>();
  return {layers[0].attention, experts ? *experts : layers[0].feed_forward};
}

Index Config::selected_keys() const {
  for (const LayerConfig& layer : layers) {
    if (const auto* latent = layer.find<LatentAttentionConfig>()) return latent->indexer.keys;
    if (const auto* pooled = layer.find<CompressedAttentionConfig>(); pooled && pooled->indexer.keys > 0)
      return (pooled->indexer.keys + 1) * pooled->ratio - 1;
  }
  return 0;
}

Index Config::window() const {
  Index most = 0;
  for (const LayerConfig& layer : layers) {
    if (const auto* grouped = layer.find<GroupedAttentionConfig>()) most = std::max(most, grouped->window);
    if (const auto* pooled = layer.find<CompressedAttentionConfig>())
      most = std::max({most, pooled->window, pooled->span()});
  }
  return most;
}

Config parse_config(std::string text, const std::string& source) {
  const Json json = parse_json_object(std::move(text), source);
  const Settings settings{json, source};
  Config config = families::read(settings);
  config.digest = digest_of(json);
  settings.add_ids("eos_token_id", config.end_ids);
  if (const auto quantization = settings.object("quantization_config"))
    config.fp8_block = read_quantization(*quantization);
  return config;
}

Config read_model_config(const std::filesystem::path& folder) {
  std::error_code error;
  if (!is_directory(folder, error))
    fail("{}: {}; expected a checkpoint's folder, with config.json in it", folder.string(),
         error ? error.message() : "not a folder");
  const auto path = folder / "config.json";
  return parse_config(read_json_text(path), path.string());
}

Config read_config(const std::filesystem::path& folder) {
  if (const auto file = find_gguf(folder)) return read_gguf_config(*file);
  Config config = read_model_config(folder);
  const auto own = folder / "generation_config.json", path = is_present(own) ? own : folder / "config.json";
  const Json json = parse_json_object(read_json_text(path), path.string());
  read_generation_settings({json, path.string()}, config);
  config.digest = 3 * config.digest + digest_of(json);
  return config;
}

}  // namespace ferry
