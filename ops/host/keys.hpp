// Packed keys, widened for the host's products.
#pragma once

#include "ops/common/key_dots.hpp"
#include "ops/host/loops.hpp"

namespace ferry::host {

/// The keys in `slots` of a packed cache, as rows of `to`.
inline void unpack_keys(const PackedKeys& format, const Index* slots, Index count, Index width, float* to,
                        Index pitch) {
  for (Index s = 0; s < count; ++s)
    for (int j = 0; j < width; j += 8) store(to + s * pitch + j, format.entries(format.key(slots[s]), j));
}

}  // namespace ferry::host
