// gpt-oss: sinks, a window in every other layer, biases everywhere, and a clamped SwiGLU.
#include <cmath>

#include "lib/model/families/family.hpp"

namespace ferry::families {

Config gpt_oss(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 131072, .norm_eps = 1e-5});
  const bool bias = settings.flag("attention_bias", true);
  GroupedAttentionConfig usual{
      .width = 64, .rope = {.theta = 150000}, .qkv_bias = bias, .out_bias = bias, .sinks = true};
  if (!rope_settings(settings))
    usual.rope.yarn = {32, 4096, 32, 1, false}, usual.rope.magnitude = float(1 + 0.1 * std::log(32));
  set_sliding_attention(
      settings, read_grouped_attention(settings, config, usual), read_window(settings, 128),
      [](Index layer) { return layer % 2 == 0; }, config);

  RoutedExpertsConfig experts = read_softmax_experts(settings, "intermediate_size", 4);
  experts.glu = {float(settings.number("swiglu_alpha", 0, 1.702)), float(settings.number("swiglu_limit", 0, 7.0)), 1};
  experts.biases = experts.interleaved = true;
  set_feed_forward(experts, config);
  return config;
}

}  // namespace ferry::families
