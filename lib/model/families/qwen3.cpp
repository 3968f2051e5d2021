// Qwen3: as Llama, with a norm of each head's query and key.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config qwen3(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 32768, .norm_eps = 1e-6});
  const bool bias = settings.flag("attention_bias", false);
  const GroupedAttentionConfig usual{.width = 128, .qkv_bias = bias, .out_bias = bias, .qk_norm = true};
  set_qwen_attention(settings, read_grouped_attention(settings, config, usual),
                     settings.integer("max_window_layers", 0, INT32_MAX, 28), config);
  set_feed_forward(read_dense_mlp(settings), config);
  return config;
}

}  // namespace ferry::families
