#pragma once

#include "offload/target_runtime.hpp"

namespace ferry {

/// Runs a kernel on an OpenMP device. Gives the wave width that it was built for, or 0 if it ran on the host.
int probe_wave_width(const TargetRuntime& runtime, int device);

}  // namespace ferry
