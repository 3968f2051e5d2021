#include "offload/host.hpp"

#include <omp.h>
#include <sys/utsname.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "offload/driver/host_memory.hpp"

namespace ferry {

DeviceInfo HostBackend::info() const {
  utsname system{};
  uname(&system);
  // libomp prints a warning when a team is given more threads than there are processors.
  return {"host", system.machine, "", std::min(omp_get_max_threads(), omp_get_num_procs()), 1};
}

Index HostBackend::free_memory() { return available_host_memory(); }

void* HostBackend::allocate(Index bytes) {
  void* address = nullptr;
  return posix_memalign(&address, 256, bytes) == 0 ? address : nullptr;
}

void HostBackend::release(void* address) { std::free(address); }
bool HostBackend::copy(void* to, const void* from, Index bytes, bool) { return std::memmove(to, from, bytes), true; }
bool HostBackend::signal(std::uint32_t* word) { return std::atomic_ref{*word}.store(1), true; }

}  // namespace ferry
