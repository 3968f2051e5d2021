#pragma once

#include <ferry/formats.hpp>
#include <ferry/moe.hpp>
#include <ferry/rope.hpp>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ferry {

/// Where a layer's attention gets its keys.
enum class KeyChoice { all, own_indexer, earlier_indexer };

struct LayerConfig {
  bool has_experts;
  KeyChoice keys;
  bool operator==(const LayerConfig&) const = default;
};

/// Llama 3's stretching of the slow frequencies. Linear scaling is the case in which all are slow.
struct Bands {
  double factor, slow_turns, fast_turns;  // turns over the original context
  Index original_length;
};

/// A config.json, checked, with every spelling resolved.
struct Config {
  std::string model_type;
  Index vocabulary = 0, hidden = 0, context_limit = 0;
  std::vector<std::int32_t> end_ids, suppressed_ids;
  float repetition_penalty = 1;
  std::uint64_t digest = 0;  // of the files' settings
  std::vector<LayerConfig> layers;
  bool tied_embeddings = false;
  float norm_eps = 0, latent_norm_eps = 0;

  Index heads = 0, query_rank = 0 /* 0: queries come straight from the input */, latent_rank = 0;
  Index plain_width = 0, rotary_width = 0, value_width = 0;  // of one head
  Index key_heads = 0;  // if not 0, attention is ordinary: there is no latent, and all of a head turns
  float softmax_scale = 0;

  double rope_theta = 0;
  std::optional<Yarn> yarn;
  std::optional<Bands> bands;
  float rope_magnitude = 1;
  Pairing pairing = Pairing::interleaved, indexer_pairing = Pairing::half_split;

  Index indexer_heads = 0, indexer_width = 0, indexer_keys = 0;  // 0 without an indexer
  bool drafts_share_keys = false;                                // whether later drafts keep the first one's selection

  Index dense_inner = 0, expert_inner = 0, experts = 0, experts_a_token = 0, shared_experts = 0;
  Routing routing;  // without the bias, which is a weight
  Block fp8_block{128, 128};
};

/// Errors start with `source` and name the key.
Config parse_config(std::string text, const std::string& source);

/// Reads config.json alone.
Config read_model_config(const std::filesystem::path& folder);
/// Adds the settings for generating: from generation_config.json if that exists, and else from config.json.
Config read_config(const std::filesystem::path& folder);

}  // namespace ferry
