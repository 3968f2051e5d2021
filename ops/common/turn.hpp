#pragma once

#include <ferry/rope.hpp>

#include <cmath>

#include "offload/numbers.hpp"

namespace ferry {

/// The rotation of pair i of `pairs`, at one position.
struct Turn {
  FERRY_ANYWHERE Turn(std::int32_t position, float frequency, float magnitude, Pairing pairing, Index pairs, Index i)
      : cosine(std::cos(float(position) * frequency) * magnitude),
        sine(std::sin(float(position) * frequency) * magnitude),
        entries{pairing == Pairing::interleaved ? 2 * i : i, pairing == Pairing::interleaved ? 2 * i + 1 : i + pairs} {}

  /// Writes the turned (a, b) into the vector that starts at element `first`.
  void write(Type type, void* array, Index first, float a, float b) const {
    write_activation(type, array, first + entries[0], a * cosine - b * sine);
    write_activation(type, array, first + entries[1], a * sine + b * cosine);
  }

  float cosine, sine;
  Index entries[2];
};

}  // namespace ferry
