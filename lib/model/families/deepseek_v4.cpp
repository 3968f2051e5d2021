// DeepSeek-V4: hyper-connections, pooled keys, experts by token in the first layers, and a clamped SwiGLU.
#include "lib/model/families/family.hpp"
#include "lib/model/step/step.hpp"

namespace ferry::families {
namespace {

enum Kind { kWindow, kSparse, kHeavy };
constexpr const char* kKinds[] = {"sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"};
constexpr Index kPublishedRatios[] = {0, 4, 128};

Kind kind_of_layer(const Settings& settings, std::size_t layer) {
  const char* key = settings.spelling({"layer_types", "compress_ratios"});
  const Json* list = settings.find(key);
  if (!list) return layer > 2 && layer % 2 == 1 ? kSparse : kHeavy;
  const bool has_names = settings.find("layer_types") != nullptr;
  for (const Kind kind : {kWindow, kSparse, kHeavy})
    if (list->is_array() && layer < list->size() &&
        (*list)[layer] == (has_names ? Json(kKinds[kind]) : Json(kPublishedRatios[kind])))
      return kind;
  settings.reject(key, has_names ? fmt::format("{}, {} or {} for each layer", kKinds[0], kKinds[1], kKinds[2])
                                 : "0, 4 or 128 for each layer");
}

Index read_ratio(const Settings& settings, Kind kind) {
  const std::optional<Settings> rates = settings.object("compress_rates");
  const char* old_key = kind == kSparse ? "compress_rate_csa" : "compress_rate_hca";
  const bool is_listed = rates && !settings.find(old_key);
  const Settings& place = is_listed ? *rates : settings;
  const char* key = is_listed ? kKinds[kind] : old_key;
  const Index ratio = place.integer(key, 1, 4096, kPublishedRatios[kind]);
  if (kind == kSparse && kPageSize % ratio != 0) place.reject(key, fmt::format("a divisor of {}", kPageSize));
  return ratio;
}

// As published, only the layers with pooled keys are scaled, and YaRN changes no magnitude.
RopeConfig read_rotation(const Settings& settings, Index width, bool is_pooled, Config& config) {
  Json own = Json::object();
  if (const auto both = settings.object("rope_parameters"); both && both->object("main") && both->object("compress")) {
    own = *both->find(is_pooled ? "compress" : "main");
  } else {
    if (is_pooled && rope_settings(settings)) own = rope_settings(settings)->json();
    own["rope_theta"] =
        is_pooled ? settings.number("compress_rope_theta", 1.001, 160000) : settings.number("rope_theta", 1.001, 10000);
    own.emplace("attention_factor", 1);
  }
  RopeConfig rope{.width = width, .pairing = Pairing::interleaved};
  read_rope(settings.with({{"rope_parameters", own}}), false, config, rope);
  return rope;
}

Index read_rotary_width(const Settings& settings, Index width) {
  const char* key = settings.spelling({"partial_rotary_factor", "qk_rope_head_dim"});
  const Index rotary = settings.find("partial_rotary_factor")
                           ? Index(std::min(settings.number(key, 0), 2.0) * double(width))
                           : settings.integer("qk_rope_head_dim", 0, kMaxCount, width / 8);
  if (rotary < 2 || rotary > width || rotary % 2 != 0)
    settings.reject(key, fmt::format("one that turns an even number of a head's {} entries", width));
  return rotary;
}

CompressedAttentionConfig read_attention(const Settings& settings, Kind kind, Config& config) {
  settings.require_unset("attention_bias", "false, as this attention has no biases");
  settings.integer("num_key_value_heads", 1, 1, 1);
  CompressedAttentionConfig a{.heads = settings.integer("num_attention_heads", 1, kMaxCount),
                              .width = settings.integer("head_dim", 2, 4096, 512),
                              .query_rank = settings.integer("q_lora_rank", 1, kMaxWidth, 1024),
                              .groups = settings.integer("o_groups", 1, kMaxCount, 8),
                              .group_rank = settings.integer("o_lora_rank", 1, kMaxCount, 1024),
                              .window = settings.integer("sliding_window", 1, INT32_MAX, 128)};
  if (a.width % 2 != 0) settings.reject("head_dim", "an even number");
  if (a.heads % a.groups != 0) settings.reject("o_groups", fmt::format("a divisor of the {} heads", a.heads));
  a.rope = read_rotation(settings, read_rotary_width(settings, a.width), kind != kWindow, config);
  if (kind != kWindow) a.ratio = read_ratio(settings, kind);
  if (kind != kSparse) return a;
  a.indexer = {.heads = settings.integer("index_n_heads", 1, kMaxCount, 64),
               .width = settings.integer("index_head_dim", a.rope.width, 4096, 128),
               .keys = settings.integer("index_topk", 1, INT32_MAX, 512)};
  if (a.indexer.width % 2 != 0) settings.reject("index_head_dim", "an even number");
  return a;
}

// As in transformers, the weights are always normalised, and there is one shared expert.
RoutedExpertsConfig read_experts(const Settings& settings) {
  RoutedExpertsConfig experts = read_softmax_experts(settings, "moe_intermediate_size", 6);
  experts.shared = settings.integer("n_shared_experts", 1, 1, 1);
  const bool is_sigmoid = settings.word("scoring_func", {"sqrtsoftplus", "sigmoid"}) == "sigmoid";
  experts.routing = {.scoring = is_sigmoid ? Scoring::sigmoid : Scoring::sqrt_softplus,
                     .scale = float(settings.number("routed_scaling_factor", 0, 1.5))};
  experts.glu.limit = float(settings.number("swiglu_limit", 1e-30, 10.0));
  return experts;
}

std::vector<bool> layers_by_token(const Settings& settings, const Config& config) {
  if (settings.find("mlp_layer_types")) return read_layer_list(settings, "mlp_layer_types", config, "hash_moe", "moe");
  std::vector<bool> by_token(config.layers.size());
  std::fill_n(by_token.begin(), std::min(settings.integer("num_hash_layers", 0, INT32_MAX, 3), std::ssize(by_token)),
              true);
  return by_token;
}

}  // namespace

Config deepseek_v4(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 1 << 20, .norm_eps = 1e-6});
  config.hyper = {settings.integer("hc_mult", 1, kMostStreams, 4), settings.integer("hc_sinkhorn_iters", 1, 1000, 20),
                  float(settings.number("hc_eps", 1e-30, 1e-6))};
  RoutedExpertsConfig experts = read_experts(settings);
  config.mtp_layer = {read_attention(settings, kWindow, config), experts};
  if (settings.find("dspark_block_size")) config.no_drafts = "its draft model is DSpark, which Ferry does not run";
  const std::vector<bool> by_token = layers_by_token(settings, config);
  for (std::size_t l = 0; l < by_token.size(); ++l) {
    experts.by_token = by_token[l];
    config.layers[l] = {read_attention(settings, kind_of_layer(settings, l), config), experts};
  }
  return config;
}

}  // namespace ferry::families
