#pragma once

#include <mutex>

#include "offload/vulkan/instance.hpp"

namespace ferry::vulkan {

/// An open device, which contexts on any threads share.
struct Gpu {
  /// Throws Error, saying why, if it cannot be used.
  explicit Gpu(int number);

  Instance instance;
  vk::raii::PhysicalDevice physical = nullptr;
  Adapter adapter;
  std::uint32_t family = 0;
  vk::raii::Device device = nullptr;
  mutable std::mutex submitting;  ///< To its one queue.
};

}  // namespace ferry::vulkan
