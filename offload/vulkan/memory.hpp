// A device's arrays, which shaders know by their addresses alone.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "offload/vulkan/gpu.hpp"
#include "offload/vulkan/shared.h"

namespace ferry::vulkan {

struct Allocation {
  vk::raii::DeviceMemory memory;
  vk::raii::Buffer buffer;
  Index bytes;
};

class Memory {
 public:
  struct Place {
    vk::Buffer buffer;
    Index offset, rest;
  };

  explicit Memory(const Gpu& gpu);

  Index free_bytes() const;
  /// 0 if there is no room. A shader may read kSlackBytes past the end.
  Address allocate(Index bytes);
  void release(Address address);
  /// Throws Error for an address in none of its arrays.
  Place find(Address address) const;

  /// That the host can map, for copies.
  Allocation allocate_staging(Index bytes) const;

 private:
  std::vector<Heap> heaps() const;
  vk::raii::Buffer create_buffer(Index bytes) const;
  std::optional<Allocation> try_type(vk::raii::Buffer& buffer, Index bytes, std::uint32_t type) const;

  const Gpu& gpu_;
  const bool has_budget_;
  const vk::PhysicalDeviceMemoryProperties types_;
  const std::size_t most_allocations_;
  using Allocations = std::map<Address, std::pair<Allocation, std::uint32_t>>;  // each with its heap
  Allocations allocations_;
  std::deque<Allocations::node_type> released_;
};

}  // namespace ferry::vulkan
