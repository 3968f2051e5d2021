// DeepSeek-V3 and R1, and Moonlight: latent attention, and a sigmoid router with groups.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config deepseek_v3(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 4096, .norm_eps = 1e-6});
  set_attention(settings, read_latent_attention(settings, config), config);
  set_deepseek_experts(settings,
                       {.scoring = Scoring::sigmoid,
                        .dense_layers = 3,
                        .shared_experts = 1,
                        .groups = 8,
                        .kept_groups = 4,
                        .routing_scale = 2.5},
                       config);
  return config;
}

}  // namespace ferry::families
