// Random blocks of GGUF, for benchmarks and checks. All bytes but their units may be anything.
#pragma once

#include <ferry/types.hpp>

#include <cstdint>

namespace ferry::gguf {

/// `count` bytes of each block, from `first` on.
struct Units {
  int first, count;
  std::uint32_t bytes;
};

/// Those that give random blocks a mean of about 0, and a root mean square of about `size`.
Units units_for(Type type, double size);

}  // namespace ferry::gguf
