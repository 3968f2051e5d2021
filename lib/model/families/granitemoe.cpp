// Granite's mixtures of experts: as Mixtral, with four multipliers.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config granitemoe(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 2048, .norm_eps = 1e-6});
  settings.require_unset("attention_bias", "false, as Ferry has no biases in this family");
  // The residual stream is held divided by the embedding's multiplier, which norms do not notice but for their epsilon.
  const auto multiplier = [&](const char* key) {
    if (settings.number(key, 1e-6, 1.0) > 1e6) settings.reject(key, "at most 1e6");
    return settings.number(key, 1e-6, 1.0);
  };
  const double unit = multiplier("embedding_multiplier"), out_scale = multiplier("residual_multiplier") / unit;
  config.norm_eps = float(config.norm_eps / (unit * unit));
  config.logit_scale = float(1 / multiplier("logits_scaling"));

  GroupedAttentionConfig attention = read_grouped_attention(settings, config, {.out_scale = float(out_scale)});
  attention.softmax_scale = float(multiplier("attention_multiplier"));
  set_attention(settings, attention, config);
  RoutedExpertsConfig experts = read_softmax_experts(settings, "intermediate_size", 2);
  experts.routing.scale = float(out_scale);
  set_feed_forward(experts, config);
  return config;
}

}  // namespace ferry::families
