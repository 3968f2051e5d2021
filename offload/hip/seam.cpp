#include "offload/build_config.hpp"
#include "offload/gpu.hpp"

namespace ferry {

#define FERRY_DECLARE(target) KernelTable kernels_for_##target();
#define FERRY_CALL(target) kernels_for_##target(),

FERRY_TUNED_TARGETS(FERRY_DECLARE)

std::unique_ptr<Backend> open_backend(Device device, std::optional<void*> stream) {
  return open_openmp_device(device, stream, {FERRY_TUNED_TARGETS(FERRY_CALL)});
}

}  // namespace ferry
