// GLM-4.5 to GLM-4.7: grouped-query attention that turns part of each head, and DeepSeek's experts.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config glm4_moe(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 131072, .norm_eps = 1e-5});
  const GroupedAttentionConfig usual{.qkv_bias = settings.flag("attention_bias", false),
                                     .qk_norm = settings.flag("use_qk_norm", false)};
  set_attention(settings, read_grouped_attention(settings, config, usual, 0.5), config);
  set_deepseek_experts(settings,
                       {.scoring = Scoring::sigmoid,
                        .dense_layers = 1,
                        .shared_experts = 1,
                        .groups = 1,
                        .kept_groups = 1,
                        .routing_scale = 1},
                       config);
  return config;
}

}  // namespace ferry::families
