#pragma once

#include <ferry/decoder.hpp>

#include "support/files.hpp"

namespace ferry::test {

/// A synthetic model that every form of step takes.
/// Real latents. With several tokens, the dense MLP's down is more than one chunk of x, and it ends within a slot.
struct SmallModel : TemporaryFolder {
  explicit SmallModel(Type weights, Index layers = 2, const std::string& more = R"("intermediate_size": 2176)",
                      int experts = 4, int indexer_heads = 4, int keys = 40)
      : model{path.string(), layers, layers / 2, weights} {
    write("config.json", R"({"model_type": "glm_moe_dsa", "vocab_size": 100, "hidden_size": 256,
      "num_hidden_layers": 2, "first_k_dense_replace": 1, "indexer_types": ["full", "shared"], "num_attention_heads": 3,
      "q_lora_rank": 128, "kv_lora_rank": 512, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": 128,
      "num_experts_per_tok": 2, "moe_intermediate_size": 256, "n_group": 1, "index_head_dim": 128,
      "index_n_heads": )" + std::to_string(indexer_heads) +
                             R"(, "index_topk": )" + std::to_string(keys) + R"(, "n_routed_experts": )" +
                             std::to_string(experts) + ", " + more + "}");
  }
  SyntheticModel model;
};

/// The same with ordinary attention. `settings` name the family and the heads.
struct SmallHeadsModel : TemporaryFolder {
  SmallHeadsModel(Type weights, const std::string& settings) : model{path.string(), 2, 0, weights} {
    write("config.json", R"({"vocab_size": 100, "hidden_size": 256, "num_hidden_layers": 2, "intermediate_size": 256,
      "moe_intermediate_size": 256, "num_experts_per_tok": 2, )" +
                             settings + "}");
  }
  SyntheticModel model;
};

/// DeepSeek-V4, with a layer of each kind. Its limit is low enough to matter.
struct SmallPooledModel : TemporaryFolder {
  explicit SmallPooledModel(Type weights, int keys = 512) : model{path.string(), 0, 0, weights} {
    write("config.json", R"({"model_type": "deepseek_v4", "vocab_size": 104, "hidden_size": 256, "num_hidden_layers": 3,
      "compress_ratios": [0, 128, 4], "compress_rates": {"heavily_compressed_attention": 20}, "num_hash_layers": 1,
      "num_attention_heads": 4, "q_lora_rank": 256, "o_groups": 2, "o_lora_rank": 128, "sliding_window": 24,
      "qk_rope_head_dim": 64, "index_n_heads": 8, "n_routed_experts": 4, "num_experts_per_tok": 2,
      "moe_intermediate_size": 256, "swiglu_limit": 0.5, "index_topk": )" +
                             std::to_string(keys) + "}");
  }
  SyntheticModel model;
};

}  // namespace ferry::test
