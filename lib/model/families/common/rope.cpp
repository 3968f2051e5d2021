#include <cmath>

#include "lib/model/families/family.hpp"

namespace ferry::families {
namespace {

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
  config.context_limit = std::max(config.context_limit, Index(std::min<double>(double(original) * factor, INT32_MAX)));
}

}  // namespace

// As in transformers, the old key wins: that is how users add YaRN to a config that has the new one.
std::optional<Settings> rope_settings(const Settings& settings) {
  const std::optional<Settings> old = settings.object("rope_scaling");
  return old && !settings.find("rope_scaling")->empty() ? old : settings.object("rope_parameters");
}

Settings rotary_part_settings(const Settings& settings) {
  const std::optional<Settings> rope = rope_settings(settings);
  return rope && rope->find("partial_rotary_factor") ? *rope : settings;
}

void require_whole_rotation(const Settings& settings) {
  rotary_part_settings(settings).require_unset("partial_rotary_factor", "1", 1);
}

double read_rope(const Settings& settings, bool takes_bands, Config& config, RopeConfig& result) {
  constexpr double kLeastTheta = 1.001, kTiny = 1e-9;
  result.theta = settings.number("rope_theta", kLeastTheta, result.theta);
  for (const char* key : {"rope_parameters", "rope_scaling"})
    if (const auto place = settings.object(key)) result.theta = place->number("rope_theta", kLeastTheta, result.theta);
  const std::optional<Settings> rope = rope_settings(settings);
  if (!rope) return 1;
  const char* key = rope->spelling({"rope_type", "type"});
  const std::string_view kind =
      takes_bands ? rope->word(key, {"default", "yarn", "linear", "llama3"}) : rope->word(key, {"default", "yarn"});
  for (const char* layer_type : {"full_attention", "sliding_attention", "indexed_attention"})
    rope->require_unset(layer_type, "the same parameters for all layers");
  if (kind == "default") return 1;

  const Index length = original_length(settings, *rope, config.context_limit);
  if (kind != "yarn") {
    result.bands = read_bands(*rope, kind == "linear", length);
    if (config.context_limit <= length) lengthen_context(config, length, result.bands->factor);
    return 1;
  }
  const double factor = rope->number("factor", kTiny, double(config.context_limit) / double(length));
  result.yarn = Yarn{factor, length, rope->number("beta_fast", kTiny, 32.0), rope->number("beta_slow", kTiny, 1.0),
                     rope->flag("truncate", true)};
  lengthen_context(config, length, factor);
  const auto gain = [&](double m) { return factor > 1 ? 1 + 0.1 * m * std::log(factor) : 1; };
  const double some = rope->number("mscale", 0, 0.0), all = rope->number("mscale_all_dim", 0, 0.0);
  result.magnitude = float(rope->number("attention_factor", 0, some > 0 && all > 0 ? gain(some) / gain(all) : gain(1)));
  if (gain(all) > 1e15) rope->reject("mscale_all_dim", "a smaller number");
  return gain(all);
}

}  // namespace ferry::families
