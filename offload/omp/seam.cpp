#include "offload/gpu.hpp"

namespace ferry {

std::unique_ptr<Backend> open_backend(Device device, std::optional<void*> stream) {
  return open_openmp_device(device, stream, {});
}

}  // namespace ferry
