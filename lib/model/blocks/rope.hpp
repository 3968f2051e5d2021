// The settings of RoPE, which all kinds of attention have.
#pragma once

#include <ferry/rope.hpp>

namespace ferry {

class Loader;

/// Llama 3's stretching of the slow frequencies. Linear scaling is the case in which all are slow.
struct Bands {
  double factor, slow_turns, fast_turns;  // turns over the original context
  Index original_length;
};

struct RopeConfig {
  Index width = 0;  // the entries of a head that turn
  Pairing pairing = Pairing::half_split;
  double theta = 10000;
  std::optional<Yarn> yarn = {};
  std::optional<Bands> bands = {};
  float magnitude = 1;
  std::vector<float> divisors = {};  // of each frequency, if there are any
};

Rope load_rope(const RopeConfig& config, Loader& loader);

}  // namespace ferry
