#include "lib/model/families/family.hpp"

namespace ferry::families {

Config read_outline(const Settings& settings, const Defaults& defaults) {
  settings.word("hidden_act", {"silu", "swish"});
  settings.require_unset("mlp_bias", "false, as Ferry's MLPs have no biases");
  Config config;
  config.vocabulary = settings.integer("vocab_size", 1, kMaxWidth);
  config.hidden = settings.integer("hidden_size", 1, kMaxWidth);
  config.context_limit = settings.integer("max_position_embeddings", 1, INT32_MAX, defaults.context_limit);
  config.tied_embeddings = settings.flag("tie_word_embeddings", false);
  config.norm_eps = float(settings.number("rms_norm_eps", 1e-30, defaults.norm_eps));
  config.layers.resize(settings.integer("num_hidden_layers", 1, 4096));
  return config;
}

std::vector<bool> read_layer_list(const Settings& settings, const char* key, const Config& config,
                                  const std::string& yes, const std::string& no) {
  const std::size_t layers = config.layers.size();
  const Json& list = *settings.find(key);
  const std::string_view letters = list.is_string() ? std::string_view{list.get_ref<const std::string&>()} : "";
  std::vector<bool> answers;
  for (std::size_t l = 0; l < layers; ++l) {
    const auto is = [&](const std::string& word) {
      if (list.is_array()) return l < list.size() && list[l] == word;
      return l < letters.size() && letters[l] == std::toupper(word[0]);
    };
    if (!is(yes) && !is(no)) settings.reject(key, fmt::format("{} or {} for each of {} layers", yes, no, layers));
    answers.push_back(is(yes));
  }
  return answers;
}

}  // namespace ferry::families
