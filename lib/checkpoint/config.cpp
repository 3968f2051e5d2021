#include "lib/checkpoint/config.hpp"

#include <algorithm>
#include <cmath>

#include "lib/checkpoint/generation_config.hpp"
#include "lib/checkpoint/quantization.hpp"
#include "offload/files/file.hpp"

namespace ferry {
namespace {

constexpr Index kMaxWidth = 1 << 24, kMaxCount = 1 << 16;

// A model type, with what transformers assumes for the keys that a config may leave out.
struct Family {
  bool is_llama() const { return model_type == "llama"; }
  bool is_glm() const { return model_type.starts_with("glm"); }

  std::string_view model_type;
  bool has_indexer;
  Scoring scoring;
  Index dense_layers, shared_experts, groups, kept_groups, context_limit;
  double routing_scale, norm_eps;
};

constexpr Family kFamilies[] = {
    {"glm_moe_dsa", true, Scoring::sigmoid, 3, 1, 1, 1, 202752, 2.5, 1e-5},
    {"deepseek_v32", true, Scoring::sigmoid, 3, 1, 8, 4, 163840, 2.5, 1e-6},
    {"deepseek_v3", false, Scoring::sigmoid, 3, 1, 8, 4, 4096, 2.5, 1e-6},
    {"deepseek_v2", false, Scoring::softmax, 0, 2, 1, 1, 2048, 1.0, 1e-6},
    {"glm4_moe_lite", false, Scoring::sigmoid, 1, 1, 1, 1, 202752, 1.8, 1e-5},
    {"llama", false, Scoring::softmax, 0, 0, 1, 1, 2048, 1.0, 1e-6},
};

const Family& read_family(const Settings& settings) {
  const Json* name = settings.find("model_type");
  std::string known;
  for (const Family& family : kFamilies) {
    if (name && name->is_string() && name->get_ref<const std::string&>() == family.model_type) return family;
    known.append(known.empty() ? "one of " : ", ").append(family.model_type);
  }
  settings.reject("model_type", known);
}

// For each layer, whether a list (or a string of initials) has `yes` there and not `no`. Entries past the last layer
// are ignored: they are the MTP layer's, or the config has been cut down to fewer layers.
std::vector<bool> read_layer_list(const Settings& settings, const char* key, Index layers, const std::string& yes,
                                  const std::string& no) {
  const Json& list = *settings.find(key);
  const std::string_view letters = list.is_string() ? std::string_view{list.get_ref<const std::string&>()} : "";
  std::vector<bool> answers;
  for (std::size_t l = 0; l < std::size_t(layers); ++l) {
    const auto is = [&](const std::string& word) {
      if (list.is_array()) return l < list.size() && list[l] == word;
      return l < letters.size() && letters[l] == std::toupper(word[0]);
    };
    if (!is(yes) && !is(no)) settings.reject(key, fmt::format("{} or {} for each of {} layers", yes, no, layers));
    answers.push_back(is(yes));
  }
  return answers;
}

std::vector<bool> layers_with_experts(const Settings& settings, const Family& family, Index layers) {
  if (family.is_llama()) return std::vector<bool>(layers);
  if (settings.find("mlp_layer_types")) return read_layer_list(settings, "mlp_layer_types", layers, "sparse", "dense");
  settings.integer("moe_layer_freq", 1, 1, 1);
  const Index dense = settings.integer("first_k_dense_replace", 0, INT32_MAX, family.dense_layers);
  std::vector<bool> sparse(layers, true);
  std::fill_n(sparse.begin(), std::min(dense, layers), false);
  return sparse;
}

std::vector<bool> layers_with_indexer(const Settings& settings, Index layers) {
  const char* key = settings.spelling({"indexer_types", "index_topk_pattern"});
  std::vector<bool> own;
  if (settings.find(key)) {
    own = read_layer_list(settings, key, layers, "full", "shared");
  } else {
    key = "index_skip_topk_offset";
    const Index period = std::max<Index>(settings.integer("index_topk_freq", 0, kMaxCount, 1), 1);
    const Index offset = settings.integer(key, 0, kMaxCount, 2);
    for (Index l = 0; l < layers; ++l) own.push_back(std::max<Index>(l - offset + 1, 0) % period == 0);
  }
  if (!own[0]) settings.reject(key, "that the first layer has an indexer of its own");
  return own;
}

void read_layers(const Settings& settings, const Family& family, Config& config) {
  const Index layers = settings.integer("num_hidden_layers", 1, 4096);
  const auto sparse = layers_with_experts(settings, family, layers);
  const auto own = family.has_indexer ? layers_with_indexer(settings, layers) : std::vector<bool>{};
  for (Index l = 0; l < layers; ++l)
    config.layers.push_back({sparse[l], own.empty() ? KeyChoice::all
                                        : own[l]    ? KeyChoice::own_indexer
                                                    : KeyChoice::earlier_indexer});
}

void read_grouped_heads(const Settings& settings, Config& config) {
  config.key_heads = settings.integer("num_key_value_heads", 1, config.heads, config.heads);
  if (config.heads % config.key_heads != 0)
    settings.reject("num_key_value_heads", fmt::format("a divisor of the {} heads", config.heads));
  config.rotary_width = config.value_width = settings.integer("head_dim", 2, 4096, config.hidden / config.heads);
  if (config.rotary_width % 2 != 0) settings.reject("head_dim", "an even number");
  config.pairing = Pairing::half_split;
}

void read_attention(const Settings& settings, const Family& family, Config& config) {
  config.heads = settings.integer("num_attention_heads", 1, kMaxCount);
  if (family.is_llama()) return read_grouped_heads(settings, config);
  config.query_rank = family.has_indexer ? settings.integer("q_lora_rank", 1, kMaxWidth)
                                         : settings.integer("q_lora_rank", 0, kMaxWidth, 0);
  config.latent_rank = settings.integer("kv_lora_rank", 1, kMaxCount);
  config.plain_width = settings.integer("qk_nope_head_dim", 0, kMaxCount);
  config.rotary_width = settings.integer("qk_rope_head_dim", 2, kMaxCount);
  if (config.rotary_width % 2 != 0) settings.reject("qk_rope_head_dim", "an even number");
  config.value_width = settings.integer("v_head_dim", 1, kMaxCount);
  const auto pairing = [&](const char* key, bool fallback) {
    return settings.flag(key, fallback) ? Pairing::interleaved : Pairing::half_split;
  };
  config.pairing = pairing("rope_interleave", true);
  if (!family.has_indexer) return;
  config.indexer_pairing = pairing("indexer_rope_interleave", family.model_type == "glm_moe_dsa");
  config.indexer_heads = settings.integer("index_n_heads", 1, kMaxCount);
  config.indexer_width = settings.integer("index_head_dim", config.rotary_width, kMaxCount);
  config.indexer_keys = settings.integer("index_topk", 1, INT32_MAX);
  config.drafts_share_keys = settings.flag("index_share_for_mtp_iteration", false);
}

// As in transformers, the key at the top level wins.
Index original_length(const Settings& settings, const Settings& rope, Index context_limit) {
  const char* key = "original_max_position_embeddings";
  return (settings.find(key) ? settings : rope).integer(key, 1, INT32_MAX, context_limit);
}

Bands read_bands(const Settings& rope, bool linear, Index length) {
  const double factor = rope.number("factor", 1e-9);
  if (linear) return {factor, HUGE_VAL, HUGE_VAL, 1};
  const double slow = rope.number("low_freq_factor", 1e-9);
  return {factor, slow, rope.number("high_freq_factor", slow), length};
}

// A config holds the length from before the scaling or the one after it. Llama 3's factor can go past the latter.
void lengthen_context(Config& config, Index original, double factor) {
  if (config.bands && config.context_limit > original) return;
  config.context_limit = std::max(config.context_limit, Index(std::min<double>(double(original) * factor, INT32_MAX)));
}

void read_rope(const Settings& settings, const Family& family, Config& config) {
  constexpr double kLeastTheta = 1.001, kTiny = 1e-9;
  // As in transformers, the old key wins: that is how users add YaRN to a config that has the new one.
  const std::optional<Settings> parameters = settings.object("rope_parameters"), old = settings.object("rope_scaling");
  const std::optional<Settings>& rope = old && !settings.find("rope_scaling")->empty() ? old : parameters;
  config.rope_theta = settings.number("rope_theta", kLeastTheta, 10000.0);
  for (const auto* place : {&parameters, &old})
    if (*place) config.rope_theta = (*place)->number("rope_theta", kLeastTheta, config.rope_theta);
  double scale = 1 / std::sqrt(double(config.plain_width + config.rotary_width));

  const char* key = rope ? rope->spelling({"rope_type", "type"}) : nullptr;
  const std::string_view kind = !rope                  ? "default"
                                : config.key_heads > 0 ? rope->word(key, {"default", "yarn", "linear", "llama3"})
                                                       : rope->word(key, {"default", "yarn"});
  for (const char* layer_type : {"full_attention", "sliding_attention", "indexed_attention"})
    if (rope) rope->require_unset(layer_type, "the same parameters for all layers");
  if (kind != "default" || family.model_type == "glm4_moe_lite")  // elsewhere transformers passes it over
    (rope && rope->find("partial_rotary_factor") ? *rope : settings).require_unset("partial_rotary_factor", "1", 1);
  const Index length = rope && kind != "default" ? original_length(settings, *rope, config.context_limit) : 0;
  if (rope && (kind == "linear" || kind == "llama3")) {
    config.bands = read_bands(*rope, kind == "linear", length);
    lengthen_context(config, length, config.bands->factor);
  }
  if (rope && kind == "yarn") {
    const double factor = rope->number("factor", kTiny, double(config.context_limit) / double(length));
    config.yarn = Yarn{factor, length, rope->number("beta_fast", kTiny, 32.0), rope->number("beta_slow", kTiny, 1.0),
                       rope->flag("truncate", true)};
    lengthen_context(config, length, factor);
    const auto gain = [&](double m) { return factor > 1 ? 1 + 0.1 * m * std::log(factor) : 1; };
    const double some = rope->number("mscale", 0, 0.0), all = rope->number("mscale_all_dim", 0, 0.0);
    config.rope_magnitude =
        float(rope->number("attention_factor", 0, some > 0 && all > 0 ? gain(some) / gain(all) : gain(1)));
    if (config.key_heads == 0) scale *= gain(all) * gain(all);
    if (scale > 1e30) rope->reject("mscale_all_dim", "a smaller number");
  }
  config.softmax_scale = float(scale);
}

// Every token sees all before it. transformers obeys these keys whatever the model type.
void check_mask(const Settings& settings, const Config& config) {
  if (!settings.flag("is_causal", true)) settings.reject("is_causal", "true");
  settings.require_unset("per_layer_config", "the same settings for all layers");
  settings.require_unset("kv_sharing_modes", "a cache for each layer");
  const Json* types = settings.find("layer_types");
  for (const auto& [key, type] :
       {std::pair{"sliding_window", "sliding_attention"}, {"attention_chunk_size", "chunked_attention"}}) {
    const bool applies = !types || std::count(types->begin(), types->end(), type) > 0;
    if (applies && settings.integer(key, 0, INT64_MAX, INT64_MAX) < config.context_limit)
      settings.reject(key, fmt::format("none, or at least the context of {}", config.context_limit));
  }
}

// Without what only tells how the file was saved.
std::uint64_t digest_of(Json settings) {
  for (const char* key : {"_name_or_path", "transformers_version", "_from_model_config"}) settings.erase(key);
  return std::hash<std::string>{}(settings.dump());
}

// As in transformers, the model type fixes the scoring, and DeepSeek-V2 never normalises.
void read_experts(const Settings& settings, const Family& family, Config& config) {
  config.experts =
      settings.integer(settings.spelling({"n_routed_experts", "num_local_experts", "num_experts"}), 1, kMaxCount);
  config.expert_inner = settings.integer("moe_intermediate_size", 1, kMaxWidth);
  config.shared_experts = settings.integer("n_shared_experts", 0, 256, family.shared_experts);
  Routing& routing = config.routing;
  const bool sigmoid = family.scoring == Scoring::sigmoid;
  routing.scoring = family.scoring;
  routing.normalize = sigmoid && settings.flag("norm_topk_prob", true);
  routing.scale = float(settings.number("routed_scaling_factor", 0, family.routing_scale));
  if (sigmoid || settings.word("topk_method", {"greedy", "group_limited_greedy"}) != "greedy") {
    routing.groups = settings.integer("n_group", 1, 64, family.groups);
    if (config.experts % routing.groups != 0)
      settings.reject("n_group", fmt::format("a divisor of the {} experts", config.experts));
    routing.kept_groups =
        settings.integer("topk_group", 1, routing.groups, std::min(family.kept_groups, routing.groups));
  }
  config.experts_a_token =
      settings.integer("num_experts_per_tok", 1, config.experts / routing.groups * routing.kept_groups);
}

}  // namespace

Config parse_config(std::string text, const std::string& source) {
  const Json json = parse_json_object(std::move(text), source);
  const Settings settings{json, source};
  const Family& family = read_family(settings);
  settings.word("hidden_act", {"silu", "swish"});
  for (const char* key : {"attention_bias", "mlp_bias"})
    if (settings.flag(key, false)) settings.reject(key, "false, as Ferry loads no biases");

  Config config;
  config.model_type = family.model_type;
  config.vocabulary = settings.integer("vocab_size", 1, kMaxWidth);
  config.hidden = settings.integer("hidden_size", 1, kMaxWidth);
  config.context_limit = settings.integer("max_position_embeddings", 1, INT32_MAX, family.context_limit);
  config.tied_embeddings = settings.flag("tie_word_embeddings", false);
  config.norm_eps = float(settings.number("rms_norm_eps", 1e-30, family.norm_eps));
  // transformers has 1e-6 for all. GLM's own trainer, and the servers, take the config's.
  config.latent_norm_eps = family.is_glm() ? config.norm_eps : 1e-6f;
  config.digest = digest_of(json);
  settings.add_ids("eos_token_id", config.end_ids);
  read_layers(settings, family, config);
  read_attention(settings, family, config);
  read_rope(settings, family, config);
  check_mask(settings, config);
  const auto sparse = std::count_if(config.layers.begin(), config.layers.end(),
                                    [](const LayerConfig& layer) { return layer.has_experts; });
  if (sparse > 0) read_experts(settings, family, config);
  if (sparse < std::ssize(config.layers)) config.dense_inner = settings.integer("intermediate_size", 1, kMaxWidth);
  if (const auto quantization = settings.object("quantization_config"))
    config.fp8_block = read_quantization(*quantization);
  return config;
}

Config read_model_config(const std::filesystem::path& folder) {
  std::error_code error;
  if (!is_directory(folder, error))
    fail("{}: {}; expected a checkpoint's folder, with config.json in it", folder.string(),
         error ? error.message() : "not a folder");
  const auto path = folder / "config.json";
  return parse_config(read_json_text(path), path.string());
}

Config read_config(const std::filesystem::path& folder) {
  Config config = read_model_config(folder);
  const auto own = folder / "generation_config.json", path = is_present(own) ? own : folder / "config.json";
  const Json json = parse_json_object(read_json_text(path), path.string());
  read_generation_settings({json, path.string()}, config);
  config.digest = 3 * config.digest + digest_of(json);
  return config;
}

}  // namespace ferry
