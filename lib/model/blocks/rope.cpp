#include "lib/model/blocks/rope.hpp"

#include <numbers>

#include "lib/model/load/loader.hpp"

namespace ferry {

Rope load_rope(const RopeConfig& c, Loader& loader) {
  std::vector<float> values = rope_frequencies(c.width, c.theta, c.yarn);
  if (const auto& bands = c.bands) {
    for (float& value : values) {
      const double turns = double(bands->original_length) * value / (2 * std::numbers::pi);
      const double kept = turns <= bands->slow_turns ? 0
                          : turns >= bands->fast_turns
                              ? 1
                              : (turns - bands->slow_turns) / (bands->fast_turns - bands->slow_turns);
      value = float(value * (kept + (1 - kept) / bands->factor));
    }
  }
  for (std::size_t i = 0; i < c.divisors.size(); ++i) values[i] /= c.divisors[i];
  return {loader.constant(values), c.pairing, c.magnitude};
}

}  // namespace ferry
