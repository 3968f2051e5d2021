// How much of a thread's stack the host's operators fill with blocks.
#pragma once

#include <unistd.h>

#include "offload/integers.hpp"

namespace ferry::host {

constexpr Index kStackBytes = 600 << 10;

/// What of that to use, so that it stays in the second-level cache beside what streams through.
inline Index block_bytes() {
  static const Index bytes = clamp_index(sysconf(_SC_LEVEL2_CACHE_SIZE) / 2, kStackBytes / 2, kStackBytes);
  return bytes;
}

}  // namespace ferry::host
