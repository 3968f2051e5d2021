#include <cmath>

#include "lib/model/families/family.hpp"

namespace ferry::families {
namespace {

Pairing read_pairing(const Settings& settings, const char* key, Pairing fallback) {
  return settings.flag(key, fallback == Pairing::interleaved) ? Pairing::interleaved : Pairing::half_split;
}

// Without scaling, transformers passes the factor over.
void check_scaled_rope(const Settings& settings, const RopeConfig& rope) {
  if (rope.yarn || rope.bands) require_whole_rotation(settings);
}

std::vector<bool> layers_with_indexer(const Settings& settings, const Config& config) {
  const char* key = settings.spelling({"indexer_types", "index_topk_pattern"});
  std::vector<bool> own;
  if (settings.find(key)) {
    own = read_layer_list(settings, key, config, "full", "shared");
  } else {
    key = "index_skip_topk_offset";
    const Index period = std::max<Index>(settings.integer("index_topk_freq", 0, kMaxCount, 1), 1);
    const Index offset = settings.integer(key, 0, kMaxCount, 2);
    for (Index l = 0; l < std::ssize(config.layers); ++l)
      own.push_back(std::max<Index>(l - offset + 1, 0) % period == 0);
  }
  if (!own[0]) settings.reject(key, "that the first layer has an indexer of its own");
  return own;
}

// Every token sees all before it. transformers obeys these keys whatever the model type.
void check_mask(const Settings& settings, const Config& config) {
  if (!settings.flag("is_causal", true)) settings.reject("is_causal", "true");
  settings.require_unset("per_layer_config", "the same settings for all layers");
  settings.require_unset("kv_sharing_modes", "a cache for each layer");
  const Json* types = settings.find("layer_types");
  for (const auto& [key, type] :
       {std::pair{"sliding_window", "sliding_attention"}, {"attention_chunk_size", "chunked_attention"}}) {
    const bool applies = !types || std::count(types->begin(), types->end(), type) > 0;
    if (applies && settings.integer(key, 0, INT64_MAX, INT64_MAX) < config.context_limit)
      settings.reject(key, fmt::format("none, or at least the context of {}", config.context_limit));
  }
}

}  // namespace

LatentAttentionConfig read_latent_attention(const Settings& settings, Config& config) {
  settings.require_unset("attention_bias", "false, as Ferry's latent attention has no biases");
  LatentAttentionConfig a;
  a.heads = settings.integer("num_attention_heads", 1, kMaxCount);
  a.query_rank = settings.integer("q_lora_rank", 0, kMaxWidth, 0);
  a.latent_rank = settings.integer("kv_lora_rank", 1, kMaxCount);
  a.plain_width = settings.integer("qk_nope_head_dim", 0, kMaxCount);
  a.rope.width = settings.integer("qk_rope_head_dim", 2, kMaxCount);
  if (a.rope.width % 2 != 0) settings.reject("qk_rope_head_dim", "an even number");
  a.value_width = settings.integer("v_head_dim", 1, kMaxCount);
  a.rope.pairing = read_pairing(settings, "rope_interleave", Pairing::interleaved);
  const double gain = read_rope(settings, false, config, a.rope);
  check_scaled_rope(settings, a.rope);
  a.softmax_scale = float(1 / std::sqrt(double(a.plain_width + a.rope.width)) * (gain * gain));
  a.latent_norm_eps = 1e-6f;
  return a;
}

GroupedAttentionConfig read_grouped_attention(const Settings& settings, Config& config) {
  settings.require_unset("attention_bias", "false, as Ferry loads no biases");
  GroupedAttentionConfig a;
  a.heads = settings.integer("num_attention_heads", 1, kMaxCount);
  a.key_heads = settings.integer("num_key_value_heads", 1, a.heads, a.heads);
  if (a.heads % a.key_heads != 0)
    settings.reject("num_key_value_heads", fmt::format("a divisor of the {} heads", a.heads));
  a.rope.width = a.width = settings.integer("head_dim", 2, 4096, config.hidden / a.heads);
  if (a.width % 2 != 0) settings.reject("head_dim", "an even number");
  read_rope(settings, true, config, a.rope);
  check_scaled_rope(settings, a.rope);
  a.softmax_scale = float(1 / std::sqrt(double(a.width)));
  return a;
}

void set_attention(const Settings& settings, const BlockConfig& attention, Config& config) {
  check_mask(settings, config);
  for (LayerConfig& layer : config.layers) layer.attention = attention;
}

void add_indexers(const Settings& settings, Pairing pairing, Config& config) {
  auto a = std::get<LatentAttentionConfig>(config.layers[0].attention);
  a.query_rank = settings.integer("q_lora_rank", 1, kMaxWidth);
  a.indexer = {.heads = settings.integer("index_n_heads", 1, kMaxCount),
               .width = settings.integer("index_head_dim", a.rope.width, kMaxCount),
               .keys = settings.integer("index_topk", 1, INT32_MAX),
               .pairing = read_pairing(settings, "indexer_rope_interleave", pairing)};
  config.drafts_share_keys = settings.flag("index_share_for_mtp_iteration", false);
  const std::vector<bool> own = layers_with_indexer(settings, config);
  for (std::size_t l = 0; l < own.size(); ++l) a.own_indexer = own[l], config.layers[l].attention = a;
}

}  // namespace ferry::families
