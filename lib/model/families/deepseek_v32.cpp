// DeepSeek-V3.2: V3 with indexers.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config deepseek_v32(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 163840, .norm_eps = 1e-6});
  set_attention(settings, read_latent_attention(settings, config), config);
  add_indexers(settings, Pairing::half_split, config);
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
