#include "lib/model/load/widths.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "offload/text.hpp"

namespace ferry {
namespace {

// What the published configurations add to `kCommonKeys`, or to their families' defaults.
constexpr const char* kCommonKeys = R"("kv_lora_rank": 512, "qk_rope_head_dim": 64)";
constexpr const char* kGlm5Keys = R"("model_type": "glm_moe_dsa", "hidden_size": 6144, "num_hidden_layers": 78,
  "first_k_dense_replace": 3, "intermediate_size": 12288, "num_attention_heads": 64, "q_lora_rank": 2048,
  "qk_nope_head_dim": 192, "v_head_dim": 256, "n_routed_experts": 256, "num_experts_per_tok": 8, "n_shared_experts": 1,
  "moe_intermediate_size": 2048, "n_group": 1, "routed_scaling_factor": 2.5, "index_n_heads": 32, "index_head_dim": 128,
  "index_topk": 2048, "rms_norm_eps": 1e-5, "vocab_size": 154880)";
constexpr const char* kV3Keys = R"("hidden_size": 7168, "num_hidden_layers": 61, "first_k_dense_replace": 3,
  "intermediate_size": 18432, "num_attention_heads": 128, "q_lora_rank": 1536, "qk_nope_head_dim": 128,
  "v_head_dim": 128, "n_routed_experts": 256, "num_experts_per_tok": 8, "n_shared_experts": 1,
  "moe_intermediate_size": 2048, "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5, "vocab_size": 129280,
  "max_position_embeddings": 163840)";
constexpr const char* kV4Keys = R"("model_type": "deepseek_v4", "vocab_size": 129280,
  "rope_scaling": {"type": "yarn", "factor": 16, "original_max_position_embeddings": 65536})";
constexpr const char* kLiteKeys = R"("hidden_size": 2048, "num_hidden_layers": 27, "first_k_dense_replace": 1,
  "num_attention_heads": 16, "qk_nope_head_dim": 128, "v_head_dim": 128, "n_routed_experts": 64,
  "num_experts_per_tok": 6, "n_shared_experts": 2, "moe_intermediate_size": 1408, "n_group": 1)";

struct Widths {
  std::string_view name;
  const char *shared_keys, *own_keys;
};
constexpr Widths kWidths[] = {
    {"glm-5", kGlm5Keys, R"("rope_theta": 1e6, "max_position_embeddings": 202752)"},
    {"glm-5.2", kGlm5Keys, R"("rope_theta": 8e6, "max_position_embeddings": 1048576, "index_topk_freq": 4,
      "index_skip_topk_offset": 3, "index_share_for_mtp_iteration": true)"},
    {"deepseek-v3", kV3Keys, R"("model_type": "deepseek_v3")"},
    {"deepseek-v3.2", kV3Keys,
     R"("model_type": "deepseek_v32", "index_n_heads": 64, "index_head_dim": 128, "index_topk": 2048)"},
    {"deepseek-v4-flash", kV4Keys, R"("hidden_size": 4096, "num_hidden_layers": 43, "num_attention_heads": 64,
      "n_routed_experts": 256, "moe_intermediate_size": 2048, "compress_ratios": [0, 0, 4, 128, 4, 128, 4, 128, 4, 128,
      4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4,
      128, 4, 128, 4])"},
    {"deepseek-v4-pro", kV4Keys, R"("hidden_size": 7168, "num_hidden_layers": 61, "num_attention_heads": 128,
      "q_lora_rank": 1536, "o_groups": 16, "n_routed_experts": 384, "moe_intermediate_size": 3072,
      "routed_scaling_factor": 2.5, "index_topk": 1024, "compress_ratios": [128, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4,
      128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128,
      4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4])"},
    {"deepseek-v2-lite", kLiteKeys,
     R"("model_type": "deepseek_v2", "intermediate_size": 10944, "vocab_size": 102400,
      "max_position_embeddings": 163840)"},
    {"moonlight", kLiteKeys,
     R"("model_type": "deepseek_v3", "intermediate_size": 11264, "vocab_size": 163840,
      "max_position_embeddings": 8192)"},
    {"glm-4.7-flash", R"("model_type": "glm4_moe_lite")",
     R"("hidden_size": 2048, "num_hidden_layers": 47, "first_k_dense_replace": 1, "intermediate_size": 10240,
      "num_attention_heads": 20, "q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256,
      "n_routed_experts": 64, "num_experts_per_tok": 4, "n_shared_experts": 1, "moe_intermediate_size": 1536,
      "n_group": 1, "vocab_size": 154880, "max_position_embeddings": 202752)"}};

Config config_named(std::string_view name) {
  const std::string_view known_as = name == "glm-5.1" ? "glm-5" : name == "glm-5.3" ? "glm-5.2" : name;
  std::vector<std::string_view> names;
  for (const Widths& widths : kWidths) {
    if (widths.name == known_as)
      return parse_config(fmt::format("{{{}, {}, {}}}", kCommonKeys, widths.shared_keys, widths.own_keys),
                          std::string{name});
    names.push_back(widths.name);
  }
  if (std::error_code ignored; !std::filesystem::exists(name, ignored))
    fail("there are no widths called \"{}\"; expected {}, or a folder with a config.json", name,
         fmt::join(names, ", "));
  return read_config(name);
}

void set_depth(Config& c, Index layers, Index dense) {
  if (layers < 1 || layers > 4096) fail("a synthetic model has {} layers; expected 1 to 4096", layers);
  if (dense < 0 || dense > layers) fail("a synthetic model has {} dense layers; expected 0 to {}", dense, layers);
  const Config own = c;
  const auto* experts = own.find<RoutedExpertsConfig>();
  const auto* mlp = own.find<DenseMlpConfig>();
  if (!experts) dense = layers;
  if (dense > 0 && !mlp) fail("a synthetic model has dense layers, but its configuration has none");
  const Index indexers = std::ranges::count_if(own.layers, [](const LayerConfig& layer) {
    const auto* attention = layer.find<LatentAttentionConfig>();
    return attention && attention->own_indexer;
  });
  c.layers.resize(layers);
  for (Index l = 0; l < layers; ++l) {
    c.layers[l] = {own.layers[l % std::ssize(own.layers)].attention, l < dense ? BlockConfig{*mlp} : *experts};
    if (experts && experts->by_token) c.layers[l].feed_forward = own.layers[l % std::ssize(own.layers)].feed_forward;
    if (indexers > 0)
      std::get<LatentAttentionConfig>(c.layers[l].attention).own_indexer =
          l % ((std::ssize(own.layers) + indexers / 2) / indexers) == 0;
  }
}

}  // namespace

Config synthetic_config(const SyntheticModel& model) {
  if (model.weights != Type::bf16 && model.weights != Type::e4m3 && model.weights != Type::e2m1x2 &&
      !is_gguf(model.weights))
    fail("synthetic weights are {}; expected bf16, e4m3, e2m1x2 or a type of GGUF", name_of(model.weights));
  Config config = config_named(model.widths);
  if (model.layers != 0) set_depth(config, model.layers, model.dense_layers);
  if (model.vocabulary < 0 || model.vocabulary > 1 << 24)
    fail("a synthetic model has a vocabulary of {}; expected up to 2^24", model.vocabulary);
  if (model.vocabulary > 0) config.vocabulary = model.vocabulary;
  if (const auto* experts = config.find<RoutedExpertsConfig>();
      experts && model.weights == Type::e2m1x2 && (config.hidden % 32 != 0 || experts->inner % 32 != 0))
    fail("MXFP4 experts need widths in 32s, but the model has {} and {}", config.hidden, experts->inner);
  return config;
}

}  // namespace ferry
