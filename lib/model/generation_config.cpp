#include "lib/model/generation_config.hpp"

namespace ferry {
namespace {

constexpr const char* kRemove = "none, as Ferry cannot obey it; remove the key to do without";

// With the number, if any, at which each changes nothing.
constexpr std::pair<const char*, int> kUnsupported[] = {{"bad_words_ids", -1},
                                                        {"begin_suppress_tokens", -1},
                                                        {"constraints", -1},
                                                        {"dola_layers", -1},
                                                        {"encoder_no_repeat_ngram_size", 0},
                                                        {"encoder_repetition_penalty", 1},
                                                        {"exponential_decay_length_penalty", -1},
                                                        {"force_words_ids", -1},
                                                        {"forced_bos_token_id", -1},
                                                        {"forced_eos_token_id", -1},
                                                        {"guidance_scale", 1},
                                                        {"min_new_tokens", 0},
                                                        {"no_repeat_ngram_size", 0},
                                                        {"num_beams", 1},
                                                        {"penalty_alpha", 0},
                                                        {"sequence_bias", -1},
                                                        {"stop_strings", -1},
                                                        {"token_healing", -1},
                                                        {"watermarking_config", -1}};

}  // namespace

void read_generation_settings(const Settings& settings, Config& config) {
  settings.add_ids("eos_token_id", config.end_ids);
  settings.add_ids("suppress_tokens", config.suppressed_ids);
  config.repetition_penalty = float(settings.number("repetition_penalty", 1e-9, 1.0));
  for (const auto& [key, neutral] : kUnsupported) settings.require_unset(key, kRemove, neutral);
  // No sequence is shorter than 2 with its end id.
  if (settings.integer("min_length", 0, INT32_MAX, 0) > 1) settings.reject("min_length", kRemove);
  if (const Json* cache = settings.find("cache_implementation"); cache && *cache == "quantized")
    settings.reject("cache_implementation", kRemove);
}

}  // namespace ferry
