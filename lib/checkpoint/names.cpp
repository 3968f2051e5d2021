#include "lib/checkpoint/names.hpp"

#include <utility>

namespace ferry {
namespace {

// In this order, in a name that has a dot at either end. transformers saves a few of them already changed.
constexpr std::pair<std::string_view, std::string_view> kDeepseekV4Names[] = {
    {".embed.", ".embed_tokens."},
    {".head.", ".lm_head."},
    {".hc_head_", ".hc_head.hc_"},
    {".hc_attn_", ".attn_hc."},
    {".hc_ffn_", ".ffn_hc."},
    {".attn_norm.", ".input_layernorm."},
    {".ffn_norm.", ".post_attention_layernorm."},
    {".attn.", ".self_attn."},
    {".ffn.", ".mlp."},
    {".indexer.compressor.", ".compressor.indexer."},
    {".indexer.weights_proj.", ".compressor.indexer.scorer.weights_proj."},
    {".indexer.wq_b.", ".compressor.indexer.q_b_proj."},
    {".self_attn.norm.", ".self_attn.kv_norm."},
    {".compressor.norm.", ".compressor.kv_norm."},
    {".indexer.norm.", ".indexer.kv_norm."},
    {".q_norm.", ".q_a_norm."},
    {".attn_sink.", ".sinks."},
    {".ape.", ".position_bias."},
    {".wq_a.", ".q_a_proj."},
    {".wq_b.", ".q_b_proj."},
    {".wkv.", ".kv_proj."},
    {".wgate.", ".gate_proj."},
    {".wo_a.", ".o_a_proj."},
    {".wo_b.", ".o_b_proj."},
    {".w1.", ".gate_proj."},
    {".w2.", ".down_proj."},
    {".w3.", ".up_proj."},
    {".gate.bias.", ".gate.e_score_correction_bias."},
    {"_proj.scale.", "_proj.weight_scale."}};

std::string from_deepseek_v4(const std::string& given) {
  std::string name = "." + given + ".";
  for (const auto& [own, usual] : kDeepseekV4Names)
    if (const auto at = name.find(own); at != std::string::npos) name.replace(at, own.size(), usual);
  return name.substr(1, name.size() - 2);
}

}  // namespace

bool has_deepseek_v4_name(const std::string& name) { return name.ends_with(".hc_attn_fn"); }

// transformers adds or drops the base model's prefix, as a class needs, and a model with vision has one more.
// compressed-tensors renames 4-bit values.
std::string usual_name(std::string name, bool as_deepseek_v4) {
  if (as_deepseek_v4) name = from_deepseek_v4(name);
  if (const auto at = name.find(kLanguageModel); at == 0 || (at == 6 && name.starts_with("model.")))
    name.erase(at, kLanguageModel.size());
  if (name.starts_with("model.model.") || name.starts_with("model.lm_head.")) name.erase(0, name.find('.') + 1);
  if (name.starts_with("layers.") || name.starts_with("embed_tokens.") || name.starts_with("norm.") ||
      name.starts_with("hc_head.") || (as_deepseek_v4 && name.starts_with("mtp.")))
    name.insert(0, "model.");
  if (name.ends_with(".weight_packed")) name.erase(name.rfind('_'));
  return name;
}

}  // namespace ferry
