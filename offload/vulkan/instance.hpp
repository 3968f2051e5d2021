// The loader, and what it tells of each device.
#pragma once

#define VULKAN_HPP_ENABLE_DYNAMIC_LOADER_TOOL 0
#define VULKAN_HPP_NO_CONSTRUCTORS
#define VULKAN_HPP_NO_SETTERS
#define VULKAN_HPP_NO_SPACESHIP_OPERATOR
#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_raii.hpp>

#include "offload/vulkan/adapter.hpp"

namespace ferry::vulkan {

/// Throws Error, saying why, unless the loader is there and shows a device.
struct Instance {
  Instance();

  vk::raii::Context loader;
  vk::raii::Instance instance = nullptr;
  std::vector<vk::raii::PhysicalDevice> devices;
};

Adapter adapter_of(const vk::raii::PhysicalDevice& device);

/// With the features that the shaders need, and one queue of the family that it gives.
vk::raii::Device open_device(const vk::raii::PhysicalDevice& device, const Adapter& adapter, std::uint32_t& family);

struct Heap {
  std::uint32_t index;
  Index bytes, free_bytes;
};

/// Where a device's arrays may lie, the best first: its own memory, and the host's only if it has no other.
std::vector<Heap> heaps_of(const vk::raii::PhysicalDevice& device, Adapter::Kind kind, bool has_budget);
bool has_extension(const vk::raii::PhysicalDevice& device, std::string_view name);

}  // namespace ferry::vulkan
