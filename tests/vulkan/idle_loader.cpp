// Stands in for libvulkan.so.1 above a driver that has no GPU, which then only compiles. FAKE_VULKAN_LOADER names the
// real loader. Each pipeline is announced on standard error, by the sum of its shader's words and by its constants.
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <string>
#include <vector>

namespace {

std::map<std::string, PFN_vkVoidFunction> real_functions;
#define REAL(name) reinterpret_cast<PFN_##name>(real_functions.at(#name))

VkResult do_nothing() { return VK_SUCCESS; }

// As software, it is spared the checks on first use.
void properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* to) {
  REAL(vkGetPhysicalDeviceProperties)(device, to), to->deviceType = VK_PHYSICAL_DEVICE_TYPE_CPU;
}

void memory(VkPhysicalDevice, VkPhysicalDeviceMemoryProperties* to) {
  *to = {1, {{VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT}}, 1, {{1ULL << 40}}};
}

void more_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* to) {
  memory(device, &to->memoryProperties);
  if (to->pNext) static_cast<VkPhysicalDeviceMemoryBudgetPropertiesEXT*>(to->pNext)->heapBudget[0] = 1ULL << 40;
}

// It has no compute units, so it gets Strix Halo's.
void more_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2* to) {
  REAL(vkGetPhysicalDeviceProperties2)(device, to);
  auto* cores = static_cast<VkPhysicalDeviceShaderCoreProperties2AMD*>(to->pNext);
  if (cores->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD)
    cores->activeComputeUnitCount = 40;
}

std::vector<char> staging(16 << 20);

// Whichever way it goes, so that all that comes back is zeros.
void copy(VkCommandBuffer, VkBuffer, VkBuffer, std::uint32_t, const VkBufferCopy* piece) {
  if (piece->dstOffset + piece->size <= staging.size()) std::fill_n(&staging[piece->dstOffset], piece->size, 0);
}

VkDeviceAddress next_address(VkDevice, const VkBufferDeviceAddressInfo*) {
  static VkDeviceAddress address = 0;
  return address += 1ULL << 33;
}

VkResult create_module(VkDevice device, const VkShaderModuleCreateInfo* code, const VkAllocationCallbacks* host,
                       VkShaderModule* made) {
  std::fprintf(stderr, "pipeline %u", std::accumulate(code->pCode, code->pCode + code->codeSize / 4, 0U));
  return REAL(vkCreateShaderModule)(device, code, host, made);
}

VkResult create_pipeline(VkDevice device, VkPipelineCache cache, std::uint32_t count,
                         const VkComputePipelineCreateInfo* asked, const VkAllocationCallbacks* host,
                         VkPipeline* made) {
  const VkSpecializationInfo& constants = *asked->stage.pSpecializationInfo;
  for (std::uint32_t i = 0; i < constants.mapEntryCount; ++i)
    std::fprintf(stderr, " %d", static_cast<const int*>(constants.pData)[i]);
  std::fputs("\n", stderr);
  return REAL(vkCreateComputePipelines)(device, cache, count, asked, host, made);
}

PFN_vkVoidFunction of_device(VkDevice device, const char* name);

// clang-format off
#define OWN(name, ...) {#name, reinterpret_cast<PFN_vkVoidFunction>(PFN_##name{__VA_ARGS__})}
// clang-format on

PFN_vkVoidFunction replace(const std::string& name, PFN_vkVoidFunction real, PFN_vkVoidFunction otherwise) {
  static const std::map<std::string, PFN_vkVoidFunction> own{
      OWN(vkGetPhysicalDeviceProperties, properties),
      OWN(vkGetPhysicalDeviceProperties2, more_properties),
      OWN(vkGetPhysicalDeviceMemoryProperties, memory),
      OWN(vkGetPhysicalDeviceMemoryProperties2, more_memory),
      OWN(vkGetDeviceProcAddr, of_device),
      OWN(vkMapMemory, [](auto, auto, auto, auto, auto, void** start) { return *start = staging.data(), VK_SUCCESS; }),
      OWN(vkCmdCopyBuffer, copy),
      OWN(vkGetBufferDeviceAddress, next_address),
      OWN(vkGetBufferMemoryRequirements, [](auto, auto, auto* needs) { needs->memoryTypeBits = 1; }),
      OWN(vkGetSemaphoreCounterValue, [](auto, auto, auto* value) { return *value = UINT64_MAX, VK_SUCCESS; }),
      OWN(vkCreateShaderModule, create_module),
      OWN(vkCreateComputePipelines, create_pipeline)};
  const auto found = own.find(name);
  if (found == own.end() || !real) return otherwise;
  return real_functions[name] = real, found->second;
}

PFN_vkVoidFunction of_device(VkDevice device, const char* name) {
  const std::string_view text = name;
  const bool compiles =
      !text.starts_with("vkCmd") && (text.find("Pipeline") != text.npos || text.find("ShaderModule") != text.npos);
  const PFN_vkVoidFunction real = REAL(vkGetDeviceProcAddr)(device, name);
  return replace(name, real,
                 compiles || text == "vkDestroyDevice" ? real : reinterpret_cast<PFN_vkVoidFunction>(do_nothing));
}

}  // namespace

extern "C" [[gnu::visibility("default")]] PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance,
                                                                                   const char* pName) {
  static const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen(std::getenv("FAKE_VULKAN_LOADER"), RTLD_NOW | RTLD_DEEPBIND), "vkGetInstanceProcAddr"));
  return replace(pName, find(instance, pName), find(instance, pName));
}
