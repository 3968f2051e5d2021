// Mixtral: Mistral's attention, and a softmax router.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config mixtral(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 131072, .norm_eps = 1e-5});
  const GroupedAttentionConfig attention = read_grouped_attention(settings, config, {.rope = {.theta = 1e6}});
  set_sliding_attention(settings, attention, read_window(settings, 0), [](Index) { return true; }, config);
  set_feed_forward(read_softmax_experts(settings, "intermediate_size", 2), config);
  return config;
}

}  // namespace ferry::families
