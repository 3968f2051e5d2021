// Qwen2 and Qwen2.5: as Llama, with biases on the queries, keys and values.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config qwen2(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 32768, .norm_eps = 1e-6});
  set_qwen_attention(settings, read_grouped_attention(settings, config, {.qkv_bias = true}),
                     settings.integer("max_window_layers", 0, INT32_MAX, 28), config);
  set_feed_forward(read_dense_mlp(settings), config);
  return config;
}

}  // namespace ferry::families
