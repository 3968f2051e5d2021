// Kimi-K2.5's language model, which is Kimi-K2's, and so DeepSeek-V3's. Its vision is not run.
#include "lib/checkpoint/quantization.hpp"
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config deepseek_v3(const Settings& settings);

Config kimi_k25(const Settings& settings) {
  const std::optional<Settings> text = settings.object("text_config");
  if (!text) settings.reject("text_config", "an object");
  text->word("model_type", {"kimi_k2", "deepseek_v3"});
  Config config = deepseek_v3(*text);
  config.tied_embeddings = settings.flag("tie_word_embeddings", config.tied_embeddings);
  text->add_ids("eos_token_id", config.end_ids);
  if (const auto quantization = text->object("quantization_config"))
    config.fp8_block = read_quantization(*quantization);
  return config;
}

}  // namespace ferry::families
