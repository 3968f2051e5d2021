#pragma once

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "lib/model/blocks/compressed_attention.hpp"
#include "lib/model/blocks/dense_mlp.hpp"
#include "lib/model/blocks/grouped_attention.hpp"
#include "lib/model/blocks/latent_attention.hpp"
#include "lib/model/blocks/routed_experts.hpp"

namespace ferry {

using BlockConfig = std::variant<LatentAttentionConfig, GroupedAttentionConfig, CompressedAttentionConfig,
                                 DenseMlpConfig, RoutedExpertsConfig>;

struct LayerConfig {
  template <class Kind>
  const Kind* find() const {
    const Kind* block = std::get_if<Kind>(&attention);
    return block ? block : std::get_if<Kind>(&feed_forward);
  }

  BlockConfig attention, feed_forward;
};

/// Of hyper-connections.
struct HyperConfig {
  Index streams, rounds;
  float eps;
};

/// A config.json, checked, with every spelling resolved.
struct Config {
  /// The first block of a kind, or null.
  template <class Kind>
  const Kind* find() const {
    for (const LayerConfig& layer : layers)
      if (const Kind* block = layer.find<Kind>()) return block;
    return nullptr;
  }
  /// The one after the last is the layer for multi-token prediction (MTP).
  LayerConfig layer(Index index) const;
  /// The most tokens that can be seen before an indexer must choose; 0 if there is none.
  Index selected_keys() const;
  /// The most tokens that a windowed cache must hold; or 0.
  Index window() const;
  /// Whether a token that sees this many keys sees more.
  bool selects_among(Index keys) const { return selected_keys() > 0 && keys > selected_keys(); }
  /// Of the residual.
  Index streams() const { return hyper ? hyper->streams : 1; }

  std::string model_type;
  Index vocabulary = 0, hidden = 0, context_limit = 0;
  std::vector<LayerConfig> layers;
  std::optional<LayerConfig> mtp_layer;  // if it is not like the others
  std::string no_drafts;                 // why the checkpoint's draft model cannot serve, if that is known
  std::optional<HyperConfig> hyper;
  float norm_eps = 0, logit_scale = 1;
  bool tied_embeddings = false;
  bool drafts_share_keys = false;  // whether later drafts keep the first one's selection
  Block fp8_block{128, 128};

  std::vector<std::int32_t> end_ids, suppressed_ids;
  float repetition_penalty = 1;
  std::uint64_t digest = 0;  // of the files' settings
};

/// Errors start with `source` and name the key.
Config parse_config(std::string text, const std::string& source);

/// Reads config.json alone.
Config read_model_config(const std::filesystem::path& folder);
/// Adds the settings for generating: from generation_config.json if that exists, and else from config.json. Or
/// reads a GGUF file.
Config read_config(const std::filesystem::path& folder);

}  // namespace ferry
