// Opening one of OpenMP's devices, or explaining why it cannot be done.
#pragma once

#include "offload/backend.hpp"

namespace ferry {

/// With the table for its architecture, if there is one. A GPU is given once a kernel of this library has run there.
/// Otherwise it throws an Error that says "GPU" and why, where libomptarget would abort or run on the host.
std::unique_ptr<Backend> open_openmp_device(Device device, std::optional<void*> stream,
                                            const std::vector<KernelTable>& tables);

/// Whether code built for one of the comma-separated architectures in `built` runs on `architecture`.
bool runs_on(std::string_view built, std::string_view architecture);

}  // namespace ferry
