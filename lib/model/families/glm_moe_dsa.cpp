// GLM-5 and its successors: latent attention with indexers, which layers may share.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config glm_moe_dsa(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 202752, .norm_eps = 1e-5});
  LatentAttentionConfig attention = read_latent_attention(settings, config);
  attention.latent_norm_eps = config.norm_eps;  // as in GLM's own trainer and the servers; transformers has 1e-6
  set_attention(settings, attention, config);
  add_indexers(settings, Pairing::interleaved, config);
  set_deepseek_experts(settings,
                       {.scoring = Scoring::sigmoid,
                        .dense_layers = 3,
                        .shared_experts = 1,
                        .groups = 1,
                        .kept_groups = 1,
                        .routing_scale = 2.5},
                       config);
  return config;
}

}  // namespace ferry::families
