#pragma once

#include <ferry/rope.hpp>

#include "offload/launch.hpp"

namespace ferry {

struct RopeCall {
  ConstView x, positions;
  Rope rotation;
  View out;
};

void rope_omp(const Launch& launch, const ConstView& x, const ConstView& positions, const Rope& rotation,
              const View& out);
/// What the host runs in its place. False without `Launch::isa`, or if the heads are too wide for a thread's stack.
bool rope_on_host(const Launch& launch, const ConstView& x, const ConstView& positions, const Rope& rotation,
                  const View& out);

}  // namespace ferry
