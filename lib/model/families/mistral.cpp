// Mistral: as Llama, with a sliding window.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config mistral(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 131072, .norm_eps = 1e-6});
  set_sliding_attention(
      settings, read_grouped_attention(settings, config), read_window(settings, 4096), [](Index) { return true; },
      config);
  set_feed_forward(read_dense_mlp(settings), config);
  return config;
}

}  // namespace ferry::families
