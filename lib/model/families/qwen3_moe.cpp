// Qwen3's mixtures of experts: its attention, and a softmax router.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config qwen3_moe(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 32768, .norm_eps = 1e-6});
  const bool bias = settings.flag("attention_bias", false);
  const GroupedAttentionConfig usual{.qkv_bias = bias, .out_bias = bias, .qk_norm = true};
  set_qwen_attention(settings, read_grouped_attention(settings, config, usual), 0, config);

  RoutedExpertsConfig experts = read_softmax_experts(settings, "moe_intermediate_size", 8);
  experts.routing.normalize = settings.flag("norm_topk_prob", false);
  const Index period = settings.integer("decoder_sparse_step", 1, INT32_MAX, 1);
  std::vector<std::int32_t> dense;
  settings.add_ids("mlp_only_layers", dense);
  for (Index l = 0; l < std::ssize(config.layers); ++l)
    config.layers[l].feed_forward =
        (l + 1) % period == 0 && std::ranges::count(dense, l) == 0 ? BlockConfig{experts} : read_dense_mlp(settings);
  return config;
}

}  // namespace ferry::families
