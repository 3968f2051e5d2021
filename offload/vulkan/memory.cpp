#include "offload/vulkan/memory.hpp"

#include "offload/integers.hpp"
#include "offload/text.hpp"

namespace ferry::vulkan {

using Property = vk::MemoryPropertyFlagBits;

// A driver may take a millisecond to allocate, so the last few small arrays are kept for the next of their size.
constexpr std::size_t kMostKept = 16;
constexpr Index kMostKeptBytes = 2 << 20;

Memory::Memory(const Gpu& gpu)
    : gpu_(gpu),
      has_budget_(has_extension(gpu.physical, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME)),
      types_(gpu.physical.getMemoryProperties()),
      most_allocations_(gpu.physical.getProperties().limits.maxMemoryAllocationCount - 1) {}

std::vector<Heap> Memory::heaps() const {
  std::vector<Heap> heaps = heaps_of(gpu_.physical, gpu_.adapter.kind, has_budget_);
  for (Heap& heap : heaps) {
    Index unused = heap.bytes;
    for (const auto& [address, own] : allocations_) unused -= own.second == heap.index ? own.first.bytes : 0;
    heap.free_bytes = lesser(heap.free_bytes, unused);
  }
  return heaps;
}

Index Memory::free_bytes() const {
  Index bytes = 0;
  for (const Heap& heap : heaps()) bytes += heap.free_bytes;
  return bytes;
}

vk::raii::Buffer Memory::create_buffer(Index bytes) const {
  using enum vk::BufferUsageFlagBits;
  return gpu_.device.createBuffer(
      {.size = vk::DeviceSize(bytes), .usage = eStorageBuffer | eShaderDeviceAddress | eTransferSrc | eTransferDst});
}

// Takes the buffer, if it succeeds.
std::optional<Allocation> Memory::try_type(vk::raii::Buffer& buffer, Index bytes, std::uint32_t type) const {
  const vk::MemoryRequirements needs = buffer.getMemoryRequirements();
  const auto unusual = Property::eProtected | Property::eLazilyAllocated | Property::eDeviceCoherentAMD;
  if (!(needs.memoryTypeBits >> type & 1) || types_.memoryTypes[type].propertyFlags & unusual) return std::nullopt;
  const vk::MemoryAllocateFlagsInfo flags{.flags = vk::MemoryAllocateFlagBits::eDeviceAddress};
  try {
    auto memory = gpu_.device.allocateMemory({.pNext = &flags, .allocationSize = needs.size, .memoryTypeIndex = type});
    buffer.bindMemory(memory, 0);
    return Allocation{std::move(memory), std::move(buffer), bytes};
  } catch (const vk::OutOfDeviceMemoryError&) {
    return std::nullopt;
  }
}

// A driver may grant more than a heap's budget, and then move arrays to the host's memory.
Address Memory::allocate(Index bytes) {
  bytes = round_up(bytes + kSlackBytes, 16);
  const auto size = [](const Allocations::node_type& one) { return one.mapped().first.bytes; };
  if (const auto found = std::ranges::find(released_, bytes, size); found != released_.end()) {
    const Address address = allocations_.insert(std::move(*found)).position->first;
    return released_.erase(found), address;
  }
  if (bytes > kMostKeptBytes) released_.clear();
  if (allocations_.size() + kMostKept >= most_allocations_)
    throw OutOfMemory{fmt::format("the driver of the {} allows only {} arrays", gpu_.adapter.name, most_allocations_)};
  for (const Heap& heap : heaps()) {
    if (bytes > heap.free_bytes) continue;
    vk::raii::Buffer buffer = create_buffer(bytes);
    // Vulkan lists a type before those that have more properties.
    for (std::uint32_t type = 0; type < types_.memoryTypeCount; ++type) {
      auto own = types_.memoryTypes[type].heapIndex == heap.index ? try_type(buffer, bytes, type) : std::nullopt;
      if (!own) continue;
      const Address address = gpu_.device.getBufferAddress({.buffer = own->buffer});
      return allocations_.try_emplace(address, std::move(*own), heap.index), address;
    }
  }
  return 0;
}

void Memory::release(Address address) {
  Allocations::node_type own = allocations_.extract(address);
  if (own && own.mapped().first.bytes <= kMostKeptBytes) released_.push_back(std::move(own));
  if (released_.size() > kMostKept) released_.pop_front();
}

Memory::Place Memory::find(Address address) const {
  if (auto after = allocations_.upper_bound(address); after != allocations_.begin()) {
    const auto& [start, own] = *--after;
    if (const Address offset = address - start; offset < Address(own.first.bytes))
      return {own.first.buffer, Index(offset), own.first.bytes - Index(offset)};
  }
  fail("{:#x} does not lie within a Buffer of this context", address);
}

Allocation Memory::allocate_staging(Index bytes) const {
  vk::raii::Buffer buffer = create_buffer(bytes);
  const auto mappable = Property::eHostVisible | Property::eHostCoherent;
  for (const auto wanted : {mappable | Property::eHostCached, mappable})
    for (std::uint32_t type = 0; type < types_.memoryTypeCount; ++type)
      if ((types_.memoryTypes[type].propertyFlags & wanted) == wanted)
        if (auto own = try_type(buffer, bytes, type)) return std::move(*own);
  throw OutOfMemory{fmt::format("out of host memory for copies to the {}", gpu_.adapter.name)};
}

}  // namespace ferry::vulkan
