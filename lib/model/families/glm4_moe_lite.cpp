// GLM-4.7-Flash: latent attention, and a sigmoid router.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config glm4_moe_lite(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 202752, .norm_eps = 1e-5});
  require_whole_rotation(settings);
  LatentAttentionConfig attention = read_latent_attention(settings, config);
  attention.latent_norm_eps = config.norm_eps;  // as in GLM's own trainer and the servers; transformers has 1e-6
  set_attention(settings, attention, config);
  set_deepseek_experts(settings,
                       {.scoring = Scoring::sigmoid,
                        .dense_layers = 1,
                        .shared_experts = 1,
                        .groups = 1,
                        .kept_groups = 1,
                        .routing_scale = 1.8},
                       config);
  return config;
}

}  // namespace ferry::families
