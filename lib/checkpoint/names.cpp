#include "lib/checkpoint/names.hpp"

#include <span>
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

// Without ".weight" or ".bias". After a dot those follow; after any other end, a bias has "_bias".
using Renaming = std::pair<std::string_view, std::string_view>;
constexpr Renaming kGgufModel[] = {{"token_embd", "model.embed_tokens."},
                                   {"output", "lm_head."},
                                   {"output_norm", "model.norm."},
                                   {"rope_freqs", kRopeDivisors},
                                   {"output_hc_fn", "model.hc_head.hc_fn"},
                                   {"output_hc_base", "model.hc_head.hc_base"},
                                   {"output_hc_scale", "model.hc_head.hc_scale"}};
constexpr Renaming kGgufLayer[] = {{"attn_norm", "input_layernorm."},
                                   {"ffn_norm", "post_attention_layernorm."},
                                   {"post_attention_norm", "post_attention_layernorm."},
                                   {"attn_q", "self_attn.q_proj."},
                                   {"attn_k", "self_attn.k_proj."},
                                   {"attn_v", "self_attn.v_proj."},
                                   {"attn_output", "self_attn.o_proj."},
                                   {"attn_q_norm", "self_attn.q_norm."},
                                   {"attn_k_norm", "self_attn.k_norm."},
                                   {"attn_sinks", "self_attn.sinks"},
                                   {"attn_q_a", "self_attn.q_a_proj."},
                                   {"attn_q_b", "self_attn.q_b_proj."},
                                   {"attn_q_a_norm", "self_attn.q_a_layernorm."},
                                   {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa."},
                                   {"attn_kv_a_norm", "self_attn.kv_a_layernorm."},
                                   {"attn_kv_b", "self_attn.kv_b_proj."},
                                   {"attn_k_b", "self_attn.k_b_proj."},
                                   {"attn_v_b", "self_attn.v_b_proj."},
                                   {"indexer.attn_q_b", "self_attn.indexer.wq_b."},
                                   {"indexer.attn_k", "self_attn.indexer.wk."},
                                   {"indexer.k_norm", "self_attn.indexer.k_norm."},
                                   {"indexer.proj", "self_attn.indexer.weights_proj."},
                                   {"ffn_gate", "mlp.gate_proj."},
                                   {"ffn_up", "mlp.up_proj."},
                                   {"ffn_down", "mlp.down_proj."},
                                   {"ffn_gate_inp", "mlp.gate."},
                                   {"exp_probs_b", "mlp.gate.e_score_correction"},
                                   {"ffn_gate_exps", "mlp.experts.gate_proj"},
                                   {"ffn_up_exps", "mlp.experts.up_proj"},
                                   {"ffn_gate_up_exps", "mlp.experts.gate_up_proj"},
                                   {"ffn_down_exps", "mlp.experts.down_proj"},
                                   {"ffn_gate_shexp", "mlp.shared_experts.gate_proj."},
                                   {"ffn_up_shexp", "mlp.shared_experts.up_proj."},
                                   {"ffn_down_shexp", "mlp.shared_experts.down_proj."},
                                   {"nextn.eh_proj", "eh_proj."},
                                   {"nextn.enorm", "enorm."},
                                   {"nextn.hnorm", "hnorm."},
                                   {"nextn.shared_head_norm", "shared_head.norm."}};
constexpr Renaming kGgufDeepseekV4Layer[] = {{"attn_q_a_norm", "self_attn.q_a_norm."},
                                             {"attn_kv", "self_attn.kv_proj."},
                                             {"attn_kv_a_norm", "self_attn.kv_norm."},
                                             {"attn_output_a", "self_attn.o_a_proj."},
                                             {"attn_output_b", "self_attn.o_b_proj."},
                                             {"attn_compressor_kv", "self_attn.compressor.kv_proj."},
                                             {"attn_compressor_gate", "self_attn.compressor.gate_proj."},
                                             {"attn_compressor_ape", "self_attn.compressor.position_bias"},
                                             {"attn_compressor_norm", "self_attn.compressor.kv_norm."},
                                             {"indexer_compressor_kv", "self_attn.compressor.indexer.kv_proj."},
                                             {"indexer_compressor_gate", "self_attn.compressor.indexer.gate_proj."},
                                             {"indexer_compressor_ape", "self_attn.compressor.indexer.position_bias"},
                                             {"indexer_compressor_norm", "self_attn.compressor.indexer.kv_norm."},
                                             {"indexer.attn_q_b", "self_attn.compressor.indexer.q_b_proj."},
                                             {"indexer.proj", "self_attn.compressor.indexer.scorer.weights_proj."},
                                             {"ffn_gate_tid2eid", "mlp.gate.tid2eid"},
                                             {"hc_attn_fn", "attn_hc.fn"},
                                             {"hc_attn_base", "attn_hc.base"},
                                             {"hc_attn_scale", "attn_hc.scale"},
                                             {"hc_ffn_fn", "ffn_hc.fn"},
                                             {"hc_ffn_base", "ffn_hc.base"},
                                             {"hc_ffn_scale", "ffn_hc.scale"}};

std::string renamed(std::span<const Renaming> table, const std::string& name) {
  for (const auto& [own, usual] : table) {
    if (!name.starts_with(own)) continue;
    const std::string rest = name.substr(own.size());
    if (rest == ".weight" || rest == ".bias")
      return std::string{usual} + (usual.ends_with('.') ? rest.substr(1) : rest == ".bias" ? "_bias" : "");
  }
  return {};
}

}  // namespace

std::string usual_name_from_gguf(const std::string& name, bool as_deepseek_v4) {
  const auto dot = name.find('.', 4);
  if (!name.starts_with("blk.") || dot == std::string::npos) return renamed(kGgufModel, name);
  const std::string own = name.substr(dot + 1);
  std::string usual = as_deepseek_v4 ? renamed(kGgufDeepseekV4Layer, own) : "";
  if (usual.empty()) usual = renamed(kGgufLayer, own);
  return "model.layers" + name.substr(3, dot - 2) + (usual.empty() ? own : usual);
}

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
