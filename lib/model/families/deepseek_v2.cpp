// DeepSeek-V2 and V2-Lite: latent attention, and a softmax router.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config deepseek_v2(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 2048, .norm_eps = 1e-6});
  set_attention(settings, read_latent_attention(settings, config), config);
  set_deepseek_experts(settings,
                       {.scoring = Scoring::softmax,
                        .dense_layers = 0,
                        .shared_experts = 2,
                        .groups = 1,
                        .kept_groups = 1,
                        .routing_scale = 1},
                       config);
  return config;
}

}  // namespace ferry::families
