// A family is one file, which reads a config.json into each layer's blocks, and a row in table.cpp. Keys that a config
// leaves out have the values that transformers gives them.
#pragma once

#include <functional>

#include "lib/checkpoint/settings.hpp"
#include "lib/model/config.hpp"

namespace ferry::families {

/// By its model_type.
Config read(const Settings& settings);

constexpr Index kMaxWidth = 1 << 24, kMaxCount = 1 << 16;

// What families have in common, in the order in which they call it.

struct Defaults {
  Index context_limit;
  double norm_eps;
};
/// All but the blocks, for which it makes room.
Config read_outline(const Settings& settings, const Defaults& defaults);

/// For each layer, whether a list (or a string of initials) has `yes` there and not `no`. Entries past the last layer
/// are ignored: they are the MTP layer's, or the config has been cut down to fewer layers.
std::vector<bool> read_layer_list(const Settings& settings, const char* key, const Config& config,
                                  const std::string& yes, const std::string& no);

/// Fills in all but the width and the pairing, and may lengthen the context. Gives YaRN's gain for all of a head.
double read_rope(const Settings& settings, bool takes_bands, Config& config, RopeConfig& rope);
/// The object that has RoPE's parameters, if any.
std::optional<Settings> rope_settings(const Settings& settings);
/// The object that has partial_rotary_factor, if any has.
Settings rotary_part_settings(const Settings& settings);
/// Refuses a partial_rotary_factor other than 1.
void require_whole_rotation(const Settings& settings);

/// As DeepSeek has it, with no indexer.
LatentAttentionConfig read_latent_attention(const Settings& settings, Config& config);
/// `usual` has what the family fixes, and its defaults for the width and RoPE's base. Only a family with a
/// `usual_rotary_part` may turn part of a head.
GroupedAttentionConfig read_grouped_attention(const Settings& settings, Config& config,
                                              GroupedAttentionConfig usual = {},
                                              std::optional<double> usual_rotary_part = {});

/// Gives every layer this one, in which a token sees all before it.
void set_attention(const Settings& settings, const BlockConfig& attention, Config& config);
/// Likewise, but with a window in the layers that layer_types names, or else in those that are `usually_sliding`.
/// A window of 0 is none.
void set_sliding_attention(const Settings& settings, GroupedAttentionConfig attention, Index window,
                           const std::function<bool(Index layer)>& usually_sliding, Config& config);
/// sliding_window, of which null is 0.
Index read_window(const Settings& settings, Index usual);
/// Qwen's window, which counts only with use_sliding_window.
void set_qwen_attention(const Settings& settings, const GroupedAttentionConfig& attention, Index first_sliding,
                        Config& config);
/// Gives the layers indexers, of their own or shared.
void add_indexers(const Settings& settings, Pairing pairing, Config& config);

struct DeepseekDefaults {
  Scoring scoring;
  Index dense_layers, shared_experts, groups, kept_groups;
  double routing_scale;
};
/// The first layers are dense, and the rest have routed and shared experts.
void set_deepseek_experts(const Settings& settings, const DeepseekDefaults& defaults, Config& config);
DenseMlpConfig read_dense_mlp(const Settings& settings);
/// Routed experts alone, weighted by a softmax over those that are chosen.
RoutedExpertsConfig read_softmax_experts(const Settings& settings, const char* inner_key, Index usually_chosen);
void set_feed_forward(const BlockConfig& block, Config& config);

}  // namespace ferry::families
