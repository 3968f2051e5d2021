#include "lib/model/families/family.hpp"

namespace ferry::families {
namespace {

Index read_expert_count(const Settings& settings) {
  return settings.integer(settings.spelling({"n_routed_experts", "num_local_experts", "num_experts"}), 1, kMaxCount);
}

std::vector<bool> layers_with_experts(const Settings& settings, Index usually_dense, const Config& config) {
  if (settings.find("mlp_layer_types")) return read_layer_list(settings, "mlp_layer_types", config, "sparse", "dense");
  settings.integer("moe_layer_freq", 1, 1, 1);
  const Index dense = settings.integer("first_k_dense_replace", 0, INT32_MAX, usually_dense);
  std::vector<bool> sparse(config.layers.size(), true);
  std::fill_n(sparse.begin(), std::min(dense, std::ssize(sparse)), false);
  return sparse;
}

// As in transformers, the model type fixes the scoring, and DeepSeek-V2 never normalises.
RoutedExpertsConfig read_deepseek_experts(const Settings& settings, const DeepseekDefaults& defaults) {
  RoutedExpertsConfig e;
  e.count = read_expert_count(settings);
  e.inner = settings.integer("moe_intermediate_size", 1, kMaxWidth);
  e.shared = settings.integer("n_shared_experts", 0, 256, defaults.shared_experts);
  Routing& routing = e.routing;
  const bool sigmoid = defaults.scoring == Scoring::sigmoid;
  routing.scoring = defaults.scoring;
  routing.normalize = sigmoid && settings.flag("norm_topk_prob", true);
  routing.scale = float(settings.number("routed_scaling_factor", 0, defaults.routing_scale));
  if (sigmoid || settings.word("topk_method", {"greedy", "group_limited_greedy"}) != "greedy") {
    routing.groups = settings.integer("n_group", 1, 64, defaults.groups);
    if (e.count % routing.groups != 0) settings.reject("n_group", fmt::format("a divisor of the {} experts", e.count));
    routing.kept_groups =
        settings.integer("topk_group", 1, routing.groups, std::min(defaults.kept_groups, routing.groups));
  }
  e.a_token = settings.integer("num_experts_per_tok", 1, e.count / routing.groups * routing.kept_groups);
  return e;
}

}  // namespace

void set_deepseek_experts(const Settings& settings, const DeepseekDefaults& defaults, Config& config) {
  const std::vector<bool> sparse = layers_with_experts(settings, defaults.dense_layers, config);
  for (std::size_t l = 0; l < sparse.size(); ++l)
    config.layers[l].feed_forward =
        sparse[l] ? BlockConfig{read_deepseek_experts(settings, defaults)} : read_dense_mlp(settings);
}

DenseMlpConfig read_dense_mlp(const Settings& settings) {
  return {settings.integer("intermediate_size", 1, kMaxWidth)};
}

RoutedExpertsConfig read_softmax_experts(const Settings& settings, const char* inner_key, Index usually_chosen) {
  const Index count = read_expert_count(settings);
  return {.count = count,
          .a_token = settings.integer("num_experts_per_tok", 1, count, usually_chosen),
          .inner = settings.integer(inner_key, 1, kMaxWidth),
          .routing = {.scoring = Scoring::softmax}};
}

void set_feed_forward(const BlockConfig& block, Config& config) {
  for (LayerConfig& layer : config.layers) layer.feed_forward = block;
}

}  // namespace ferry::families
