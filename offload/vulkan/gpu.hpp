#pragma once

#include "offload/vulkan/instance.hpp"

namespace ferry::vulkan {

/// An open device.
struct Gpu {
  /// Throws Error, saying why, if it cannot be used.
  explicit Gpu(int number);

  Instance instance;
  vk::raii::PhysicalDevice physical = nullptr;
  Adapter adapter;
  std::uint32_t family = 0;
  vk::raii::Device device = nullptr;
};

}  // namespace ferry::vulkan
