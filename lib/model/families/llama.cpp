// Llama and SmolLM: grouped-query attention and dense MLPs.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config llama(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 2048, .norm_eps = 1e-6});
  const bool bias = settings.flag("attention_bias", false);
  set_attention(settings, read_grouped_attention(settings, config, {.qkv_bias = bias, .out_bias = bias}), config);
  set_feed_forward(read_dense_mlp(settings), config);
  return config;
}

}  // namespace ferry::families
