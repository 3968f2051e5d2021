#include "offload/omp/probe.hpp"

#include <omp.h>

#include "offload/launch.hpp"
#include "offload/omp/wave.hpp"

namespace ferry {

// It maps nothing: in a program that requires unified shared memory, a map would hand the GPU a host address.
int probe_wave_width(const TargetRuntime& runtime, int device) {
  const int host = runtime.device_count();
  int width = 0;
  auto* word = static_cast<int*>(runtime.allocate(sizeof width, device));
  if (word && runtime.copy(word, &width, sizeof width, 0, 0, device, host) == 0) {
#pragma omp target teams device(device) is_device_ptr(word) num_teams(1) thread_limit(kTeamThreads)
#pragma omp parallel
    if (!omp_is_initial_device() && omp_get_thread_num() == 0)
      *word = wave::kWidth > 1 && omp_get_num_threads() < kTeamThreads ? -omp_get_num_threads() : wave::kWidth;
    runtime.copy(&width, word, sizeof width, 0, 0, host, device);
  }
  runtime.release(word, device);
  return width;
}

bool uses_host_addresses(int device) {
  char byte = 0, *mapped = &byte;
  const void* seen = nullptr;
#pragma omp target data device(device) map(alloc : mapped[0 : 1]) use_device_ptr(mapped)
  seen = mapped;
  return seen == &byte;
}

}  // namespace ferry
