#include "offload/backend.hpp"
#include "offload/text.hpp"

namespace ferry {

std::unique_ptr<Backend> open_vulkan(int number) {
  fail("vulkan:{} is not available: this library has no shaders (build with FERRY_VULKAN=ON, and link ferry::vulkan)",
       number);
}

std::vector<int> best_vulkan_devices() { return {}; }

}  // namespace ferry
