// The metadata is put in the terms of a config.json, which the family then reads. Defaults are llama.cpp's.
#include "lib/model/gguf_config.hpp"

#include <cmath>

#include "lib/checkpoint/gguf.hpp"
#include "lib/checkpoint/names.hpp"
#include "lib/checkpoint/settings.hpp"
#include "lib/checkpoint/stored.hpp"

namespace ferry {
namespace {

// After the architecture's name.
constexpr std::pair<const char*, const char*> kGgufKeys[] = {
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"attention.causal", "is_causal"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.q_lora_rank", "q_lora_rank"},
    {"attention.kv_lora_rank", "kv_lora_rank"},
    {"attention.indexer.head_count", "index_n_heads"},
    {"attention.indexer.key_length", "index_head_dim"},
    {"attention.indexer.top_k", "index_topk"},
    {"attention.output_group_count", "o_groups"},
    {"attention.output_lora_rank", "o_lora_rank"},
    {"attention.compress_ratios", "compress_ratios"},
    {"attention.compress_rope_freq_base", "compress_rope_theta"},
    {"attention.scale", "attention_multiplier"},
    {"embedding_scale", "embedding_multiplier"},
    {"residual_scale", "residual_multiplier"},
    {"logit_scale", "logits_scaling"},
    {"rope.dimension_count", "qk_rope_head_dim"},
    {"rope.freq_base", "rope_theta"},
    {"expert_count", "n_routed_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_count", "n_shared_experts"},
    {"expert_group_count", "n_group"},
    {"expert_group_used_count", "topk_group"},
    {"expert_weights_scale", "routed_scaling_factor"},
    {"expert_weights_norm", "norm_topk_prob"},
    {"leading_dense_block_count", "first_k_dense_replace"},
    {"hash_layer_count", "num_hash_layers"},
    {"swiglu_clamp_exp", "swiglu_limit"},
    {"hyper_connection.count", "hc_mult"},
    {"hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters"},
    {"hyper_connection.epsilon", "hc_eps"}};
constexpr std::pair<const char*, const char*> kGgufRopeKeys[] = {
    {"rope.scaling.type", "rope_type"},
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {"rope.scaling.yarn_truncate", "truncate"},
    {"rope.scaling.yarn_attn_factor", "attention_factor"}};
// With the number at which each changes nothing.
constexpr std::pair<const char*, int> kGgufRefused[] = {
    {"attention.max_alibi_bias", 0}, {"attention.clamp_kqv", 0},      {"rope.dimension_sections", 0},
    {"rope.scale_linear", 1},        {"rope.scaling.attn_factor", 1}, {"rope.scaling.yarn_ext_factor", 1}};

class GgufSettings {
 public:
  struct Architecture {
    const char *name, *model_type;
    Pairing pairing;  // of grouped-query attention. The converter reorders some families' rows
    void (GgufSettings::*adjust)() = nullptr;
  };

  explicit GgufSettings(const std::filesystem::path& file)
      : source_(file.string()),
        metadata_(read_gguf(file).metadata),
        architecture_(find_architecture()),
        tensors_(file) {}

  Config read() {
    translate();
    Config config = parse();
    for (LayerConfig& layer : config.layers) {
      if (auto* latent = std::get_if<LatentAttentionConfig>(&layer.attention))
        latent->latent_norm_eps = config.norm_eps, latent->rope.divisors = divisors(latent->rope);
      if (auto* grouped = std::get_if<GroupedAttentionConfig>(&layer.attention)) {
        RopeConfig& rope = grouped->rope;
        rope.width = integer("rope.dimension_count", 2, grouped->width, grouped->width);
        if (rope.width % 2 != 0) given_.reject(key("rope.dimension_count").c_str(), "an even number");
        rope.pairing = architecture_.pairing, rope.divisors = divisors(rope);
      }
    }
    if (config.hyper) config.no_drafts = "Ferry reads no draft model of this family from GGUF";
    for (const char* end :
         {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"})
      given_.add_ids(end, config.end_ids);
    return config;
  }

 private:
  Architecture find_architecture() const {
    constexpr Pairing kHalves = Pairing::half_split;
    constexpr Architecture kArchitectures[] = {{"llama", "llama", Pairing::interleaved, &GgufSettings::llama},
                                               {"granitemoe", "granitemoe", Pairing::interleaved},
                                               {"qwen2", "qwen2", kHalves},
                                               {"qwen3", "qwen3", kHalves},
                                               {"qwen3moe", "qwen3_moe", kHalves, &GgufSettings::qwen3_moe},
                                               {"gpt-oss", "gpt_oss", kHalves, &GgufSettings::gpt_oss},
                                               {"glm4moe", "glm4_moe", kHalves, &GgufSettings::glm4_moe},
                                               {"deepseek2", "deepseek_v3", kHalves, &GgufSettings::deepseek},
                                               {"deepseek32", "deepseek_v32", kHalves, &GgufSettings::latent},
                                               {"glm-dsa", "glm_moe_dsa", kHalves, &GgufSettings::glm_dsa},
                                               {"deepseek4", "deepseek_v4", kHalves, &GgufSettings::deepseek_v4}};
    std::string known;
    for (const Architecture& one : kArchitectures) {
      if (metadata_.value("general.architecture", Json{}) == one.name) return one;
      known.append(known.empty() ? "one of " : ", ").append(one.name);
    }
    given_.reject("general.architecture", known);
  }

  std::string key(const char* name) const { return fmt::format("{}.{}", architecture_.name, name); }
  const Json* find(const char* name) const { return given_.find(key(name).c_str()); }
  Index integer(const char* name, Index least, Index most, std::optional<Index> fallback = {}) const {
    return given_.integer(key(name).c_str(), least, most, fallback);
  }
  bool has(Index layer, const char* name) const {
    return tensors_.find(fmt::format("model.layers.{}.{}", layer, name));
  }

  // The MTP layers count as blocks, unless they were left out.
  Index layers() const {
    const Index blocks = integer("block_count", 1, 4096),
                own = blocks - integer("nextn_predict_layers", 0, blocks - 1, 0);
    return has(own, "input_layernorm.weight") && !has(own, "eh_proj.weight") ? blocks : own;
  }

  void translate() {
    for (const auto& [name, neutral] : kGgufRefused)
      given_.require_unset(key(name).c_str(), "none, as Ferry cannot obey it", neutral);
    json_ = {{"model_type", architecture_.model_type},
             {"num_hidden_layers", layers()},
             {"vocab_size", tensors_.at("model.embed_tokens.weight").shape[0]},
             {"tie_word_embeddings", !tensors_.find("lm_head.weight")},
             {"attention_bias", has(0, "self_attn.q_proj.bias")},
             {"head_dim", nullptr},
             {"rope_theta", 10000},
             {"n_group", 1},
             {"n_shared_experts", 0},
             {"first_k_dense_replace", 0},
             {"routed_scaling_factor", 1},
             {"norm_topk_prob", false}};
    for (const auto& [name, usual] : kGgufKeys)
      if (const Json* value = find(name)) json_[usual] = *value;
    for (const char* required : {"attention.layer_norm_rms_epsilon", "context_length"})
      given_.number(key(required).c_str(), 0);
    for (const char* unset_by_zero : {"n_group", "topk_group", "routed_scaling_factor"})
      if (json_[unset_by_zero] == 0) json_[unset_by_zero] = 1;

    if (const Json* type = find("rope.scaling.type"); type ? *type != "none" : find("rope.scaling.factor") != nullptr) {
      Json& rope = json_["rope_scaling"] = {{"rope_type", "linear"}};
      for (const auto& [name, usual] : kGgufRopeKeys)
        if (const Json* value = find(name)) rope[usual] = *value;
      if (const char* name = "rope.scaling.yarn_log_multiplier"; find(name))
        rope["mscale"] = rope["mscale_all_dim"] = 10 * given_.number(key(name).c_str(), 0);
    }
    if (architecture_.adjust) (this->*architecture_.adjust)();
  }

  void llama() {
    if (find("attention.sliding_window")) json_["model_type"] = "mistral";
    if (integer("expert_count", 0, INT32_MAX, 0) > 0) json_["model_type"] = "mixtral";
  }
  void qwen3_moe() {
    json_["norm_topk_prob"] = true;
    for (Index l = 0, end = layers(); l < end; ++l)
      if (has(l, "mlp.up_proj.weight")) json_["mlp_only_layers"].push_back(l);
  }
  void gpt_oss() {
    if (json_.contains("rope_scaling")) {
      json_["rope_scaling"].emplace("truncate", false);
    } else {
      json_["rope_scaling"] = {{"rope_type", "default"}};
    }
  }
  void glm4_moe() { json_["use_qk_norm"] = has(0, "self_attn.q_norm.weight"), json_["partial_rotary_factor"] = 1; }

  void latent() {
    const bool is_split = find("attention.key_length_mla");
    const Index rotary = integer("rope.dimension_count", 2, INT32_MAX);
    json_["qk_nope_head_dim"] =
        integer(is_split ? "attention.key_length_mla" : "attention.key_length", rotary, INT32_MAX) - rotary;
    json_["v_head_dim"] = integer(is_split ? "attention.value_length_mla" : "attention.value_length", 1, INT32_MAX);
  }
  void deepseek() {
    latent();
    constexpr Index kSoftmax = 1, kSigmoid = 2;
    const bool is_biased = has(layers() - 1, "mlp.gate.e_score_correction_bias");
    if (integer("expert_gating_func", kSoftmax, kSigmoid, is_biased ? kSigmoid : kSoftmax) == kSoftmax)
      json_["model_type"] = "deepseek_v2", json_["topk_method"] = "group_limited_greedy";
  }
  void glm_dsa() {
    latent();
    if (const Json* types = find("attention.indexer.types"); types && types->is_array()) {
      for (const Json& own : *types) json_["indexer_types"].push_back(own == true || own == 1 ? "full" : "shared");
    } else if (integer("context_length", 1, INT32_MAX) >= 1 << 20) {  // GLM-5.2, from before that key
      json_["index_topk_freq"] = 4, json_["index_skip_topk_offset"] = 3;
    }
  }
  void deepseek_v4() {
    constexpr Index kSqrtSoftplus = 4;
    integer("expert_gating_func", kSqrtSoftplus, kSqrtSoftplus, kSqrtSoftplus);
    json_["n_shared_experts"] = integer("expert_shared_count", 1, 1, 1);
    Json& limit = json_["swiglu_limit"];
    if (limit.is_array() && !limit.empty()) limit = Json(limit[0]);
    for (const char* name : {"swiglu_clamp_exp", "swiglu_clamp_shexp"})
      if (const Json* limits = find(name);
          limits && !std::ranges::all_of(*limits, [&](const Json& x) { return x == limit; }))
        given_.reject(key(name).c_str(), "one limit for all layers and experts");
  }

  // With the file's own name for the key in an error.
  Config parse() const {
    try {
      return parse_config(json_.dump(-1, ' ', false, Json::error_handler_t::replace), source_);
    } catch (const Error& error) {
      std::string message = error.what();
      const auto rename = [&](const auto& table, const char* within) {
        for (const auto& [name, usual] : table)
          if (const std::string start = fmt::format("{}: {}{} is ", source_, within, usual); message.starts_with(start))
            message.replace(0, start.size(), fmt::format("{}: {} is ", source_, key(name)));
      };
      rename(kGgufKeys, ""), rename(kGgufRopeKeys, "rope_scaling: ");
      throw Error{message};
    }
  }

  // All layers turn the same width, so the first one's are kept.
  const std::vector<float>& divisors(const RopeConfig& rope) {
    if (!divisors_.empty() || !tensors_.find(kRopeDivisors)) return divisors_;
    const StoredRows row = find_rows(tensors_, {1, 1}, kRopeDivisors, {rope.width / 2});
    divisors_.resize(row.columns);
    read_values(row, divisors_.data());
    if (!std::ranges::all_of(divisors_, [](float x) { return x > 0 && std::isfinite(x); }))
      fail("{}: tensor rope_freqs.weight has a value that is not positive and finite", source_);
    return divisors_;
  }

  std::string source_;
  Json metadata_, json_;
  Settings given_{metadata_, source_};
  Architecture architecture_;
  TensorIndex tensors_;
  std::vector<float> divisors_;
};

}  // namespace

Config read_gguf_config(const std::filesystem::path& file) { return GgufSettings{file}.read(); }

}  // namespace ferry
