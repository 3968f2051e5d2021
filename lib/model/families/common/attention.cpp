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

// transformers obeys these keys whatever the model type.
void check_mask(const Settings& settings, const Config& config, bool takes_window) {
  if (!settings.flag("is_causal", true)) settings.reject("is_causal", "true");
  settings.require_unset("per_layer_config", "the same settings for all layers");
  settings.require_unset("kv_sharing_modes", "a cache for each layer");
  const Json* types = settings.find("layer_types");
  const auto refuse = [&](const char* key, const char* type) {
    const bool applies = !types || std::count(types->begin(), types->end(), type) > 0;
    if (applies && settings.integer(key, 0, INT64_MAX, INT64_MAX) < config.context_limit)
      settings.reject(key, fmt::format("none, or at least the context of {}", config.context_limit));
  };
  if (!takes_window) refuse("sliding_window", "sliding_attention");
  refuse("attention_chunk_size", "chunked_attention");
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

GroupedAttentionConfig read_grouped_attention(const Settings& settings, Config& config, GroupedAttentionConfig a,
                                              std::optional<double> usual_rotary_part) {
  a.heads = settings.integer("num_attention_heads", 1, kMaxCount);
  a.key_heads = settings.integer("num_key_value_heads", 1, a.heads, a.heads);
  if (a.heads % a.key_heads != 0)
    settings.reject("num_key_value_heads", fmt::format("a divisor of the {} heads", a.heads));
  const bool has_usual_width = a.width > 0 && !settings.is_null("head_dim");
  a.rope.width = a.width = settings.integer("head_dim", 2, 4096, has_usual_width ? a.width : config.hidden / a.heads);
  if (a.width % 2 != 0) settings.reject("head_dim", "an even number");
  read_rope(settings, true, config, a.rope);
  a.softmax_scale = float(1 / std::sqrt(double(a.width)));
  if (!usual_rotary_part) return check_scaled_rope(settings, a.rope), a;
  const Settings place = rotary_part_settings(settings);
  a.rope.width = Index(std::min(place.number("partial_rotary_factor", 0, usual_rotary_part), 2.0) * double(a.width));
  if (a.rope.width < 2 || a.rope.width > a.width || a.rope.width % 2 != 0)
    place.reject("partial_rotary_factor", fmt::format("one that turns an even number of a head's {} entries", a.width));
  return a;
}

void set_attention(const Settings& settings, const BlockConfig& attention, Config& config) {
  check_mask(settings, config, false);
  for (LayerConfig& layer : config.layers) layer.attention = attention;
}

Index read_window(const Settings& settings, Index usual) {
  return settings.find("sliding_window")      ? settings.integer("sliding_window", 1, INT64_MAX)
         : settings.is_null("sliding_window") ? 0
                                              : usual;
}

void set_sliding_attention(const Settings& settings, GroupedAttentionConfig attention, Index window,
                           const std::function<bool(Index)>& usually_sliding, Config& config) {
  check_mask(settings, config, true);
  std::vector<bool> listed;
  if (settings.find("layer_types"))
    listed = read_layer_list(settings, "layer_types", config, "sliding_attention", "full_attention");
  if (window == 0 && std::ranges::count(listed, true) > 0)
    settings.reject("layer_types", "full_attention for each layer, as no sliding_window is in use");
  for (Index l = 0; l < std::ssize(config.layers); ++l) {
    attention.window = window < config.context_limit && (listed.empty() ? usually_sliding(l) : listed[l]) ? window : 0;
    config.layers[l].attention = attention;
  }
}

void set_qwen_attention(const Settings& settings, const GroupedAttentionConfig& attention, Index first_sliding,
                        Config& config) {
  const Index window = settings.flag("use_sliding_window", false) ? read_window(settings, 4096) : 0;
  set_sliding_attention(settings, attention, window, [=](Index layer) { return layer >= first_sliding; }, config);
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
