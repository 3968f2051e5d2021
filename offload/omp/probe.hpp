#pragma once

#include "offload/target_runtime.hpp"

namespace ferry {

/// Runs a kernel on an OpenMP device. Gives the wave width that it was built for, or 0 if it ran on the host; or minus
/// the size of a team, if a GPU's is held under kTeamThreads.
int probe_wave_width(const TargetRuntime& runtime, int device);

/// Whether a map gives the device the host's own address, as under unified shared memory or an APU's zero-copy.
bool uses_host_addresses(int device);

}  // namespace ferry
