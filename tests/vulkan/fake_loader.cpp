// Stands in for libvulkan.so.1, and passes all on to the loader that FAKE_VULKAN_LOADER names, but for these:
//
//   FAKE_VULKAN_DEVICES   a letter for each device to show, all of which are the loader's first: d for discrete,
//                         i for integrated, s for software, o for one that is too old, p for one with no matrices
//   FAKE_VULKAN_LARGEST   the bytes of the largest allocation
//   FAKE_VULKAN_UNITS     the compute units
//   FAKE_VULKAN_FAIL      "FUNCTION N RESULT": that function gives that VkResult from its Nth call on
//   FAKE_VULKAN_WRONG     if set, shaders on matrices do not run
//   FAKE_VULKAN_LOG       a file that gets a line for each submission: its dispatches, and its barriers
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <set>
#include <sstream>
#include <string>

namespace {

struct Shown {
  VkPhysicalDevice real;
  char letter;
};

std::string setting(const char* name) { return std::getenv(name) ? std::getenv(name) : ""; }
const Shown& shown(VkPhysicalDevice device) { return *reinterpret_cast<Shown*>(device); }

std::map<std::string, PFN_vkVoidFunction> real_functions;
#define REAL(name) reinterpret_cast<PFN_##name>(real_functions.at(#name))

std::map<VkCommandBuffer, std::pair<int, int>> recorded;
std::set<void*> on_matrices;  // shader modules and pipelines
bool skips = false;

VkResult fate_of(const std::string& function) {
  static std::map<std::string, int> calls;
  std::string failing;
  int first = 0, result = 0;
  std::istringstream{setting("FAKE_VULKAN_FAIL")} >> failing >> first >> result;
  return ++calls[function] >= first && function == failing ? VkResult(result) : VK_SUCCESS;
}

VkResult enumerate(VkInstance instance, std::uint32_t* count, VkPhysicalDevice* devices) {
  static std::map<std::pair<VkInstance, std::size_t>, Shown> all;
  const std::string letters = setting("FAKE_VULKAN_DEVICES");
  VkPhysicalDevice real = nullptr;
  REAL(vkEnumeratePhysicalDevices)(instance, &(*count = 1), &real);
  *count = std::uint32_t(letters.size());
  for (std::size_t i = 0; devices && i < letters.size(); ++i)
    devices[i] = reinterpret_cast<VkPhysicalDevice>(&(all[{instance, i}] = {real, letters[i]}));
  return VK_SUCCESS;
}

void properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* to) {
  REAL(vkGetPhysicalDeviceProperties)(shown(device).real, to);
  const char letter = shown(device).letter;
  if (letter != 's')
    to->deviceType = letter == 'i' ? VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU : VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  if (letter == 'o') to->apiVersion = VK_API_VERSION_1_2;
}

void more_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2* to) {
  auto* part = static_cast<VkBaseOutStructure*>(to->pNext);
  if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV) {
    reinterpret_cast<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV*>(part)->shaderSMCount =
        std::stoi(setting("FAKE_VULKAN_UNITS"));
    return;
  }
  REAL(vkGetPhysicalDeviceProperties2)(shown(device).real, to);
  const std::string largest = setting("FAKE_VULKAN_LARGEST");
  if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES && !largest.empty())
    reinterpret_cast<VkPhysicalDeviceVulkan11Properties*>(part)->maxMemoryAllocationSize = std::stoull(largest);
}

// Renaming hides one, or puts one in the place of another that Ferry does not use.
VkResult extensions(VkPhysicalDevice device, const char* layer, std::uint32_t* count, VkExtensionProperties* all) {
  const VkResult result = REAL(vkEnumerateDeviceExtensionProperties)(shown(device).real, layer, count, all);
  const auto rename = [&](std::string_view from, std::string_view to) {
    for (std::uint32_t i = 0; all && i < *count; ++i)
      if (all[i].extensionName == from) all[i].extensionName[to.copy(all[i].extensionName, to.size())] = 0;
  };
  if (shown(device).letter == 'p') rename(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, "none");
  if (!setting("FAKE_VULKAN_UNITS").empty())
    rename(VK_KHR_MULTIVIEW_EXTENSION_NAME, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME);
  return result;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* asked, const VkAllocationCallbacks* host,
                  VkDeviceMemory* made) {
  const std::string largest = setting("FAKE_VULKAN_LARGEST");
  if (!largest.empty() && asked->allocationSize > std::stoull(largest)) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  const VkResult fate = fate_of("vkAllocateMemory");
  return fate != VK_SUCCESS ? fate : REAL(vkAllocateMemory)(device, asked, host, made);
}

// The real device ends its work first, as one that is lost touches no more memory.
VkResult await(VkDevice device, const VkSemaphoreWaitInfo* asked, std::uint64_t timeout) {
  const VkResult result = REAL(vkWaitSemaphores)(device, asked, timeout), fate = fate_of("vkWaitSemaphores");
  return fate != VK_SUCCESS ? fate : result;
}

VkResult submit(VkQueue queue, std::uint32_t count, const VkSubmitInfo* batch, VkFence fence) {
  const auto [dispatches, barriers] = recorded[batch->pCommandBuffers[0]];
  std::ofstream{setting("FAKE_VULKAN_LOG"), std::ios::app} << dispatches << ' ' << barriers << '\n';
  const VkResult fate = fate_of("vkQueueSubmit");
  return fate != VK_SUCCESS ? fate : REAL(vkQueueSubmit)(queue, count, batch, fence);
}

VkResult create_module(VkDevice device, const VkShaderModuleCreateInfo* code, const VkAllocationCallbacks* host,
                       VkShaderModule* made) {
  const VkResult result = REAL(vkCreateShaderModule)(device, code, host, made);
  const std::string_view bytes{reinterpret_cast<const char*>(code->pCode), code->codeSize};
  bytes.find("SPV_KHR_cooperative_matrix") != bytes.npos ? void(on_matrices.insert(*made))
                                                         : void(on_matrices.erase(*made));
  return result;
}

VkResult create_pipeline(VkDevice device, VkPipelineCache cache, std::uint32_t count,
                         const VkComputePipelineCreateInfo* asked, const VkAllocationCallbacks* host,
                         VkPipeline* made) {
  const VkResult result = REAL(vkCreateComputePipelines)(device, cache, count, asked, host, made);
  on_matrices.contains(asked->stage.module) ? void(on_matrices.insert(*made)) : void(on_matrices.erase(*made));
  return result;
}

template <class Function>
PFN_vkVoidFunction as(Function function) {
  return reinterpret_cast<PFN_vkVoidFunction>(function);
}

PFN_vkVoidFunction of_device(VkDevice device, const char* name);

// clang-format off
#define OWN(name, body) {#name, as<PFN_##name>(body)}
#define UNWRAPPED(name) OWN(name, [](VkPhysicalDevice device, auto... rest) { return REAL(name)(shown(device).real, rest...); })
// clang-format on

PFN_vkVoidFunction replace(const char* name, PFN_vkVoidFunction real) {
  static const std::map<std::string, PFN_vkVoidFunction> own{
      OWN(vkEnumeratePhysicalDevices, enumerate),
      OWN(vkGetPhysicalDeviceProperties, properties),
      OWN(vkGetPhysicalDeviceProperties2, more_properties),
      OWN(vkEnumerateDeviceExtensionProperties, extensions),
      OWN(vkGetDeviceProcAddr, of_device),
      OWN(vkQueueSubmit, submit),
      OWN(vkCreateShaderModule, create_module),
      OWN(vkCreateComputePipelines, create_pipeline),
      OWN(vkBeginCommandBuffer,
          ([](auto commands, auto how) { return recorded[commands] = {}, REAL(vkBeginCommandBuffer)(commands, how); })),
      OWN(vkCmdPipelineBarrier, ([](auto commands, auto... rest) {
            ++recorded[commands].second, REAL(vkCmdPipelineBarrier)(commands, rest...);
          })),
      OWN(vkCmdBindPipeline, ([](auto commands, auto point, auto pipeline) {
            skips = on_matrices.contains(pipeline) && std::getenv("FAKE_VULKAN_WRONG");
            REAL(vkCmdBindPipeline)(commands, point, pipeline);
          })),
      OWN(vkCmdDispatch, ([](auto commands, auto... groups) {
            if (++recorded[commands].first; !skips) REAL(vkCmdDispatch)(commands, groups...);
          })),
      UNWRAPPED(vkGetPhysicalDeviceFeatures2),
      UNWRAPPED(vkGetPhysicalDeviceMemoryProperties),
      UNWRAPPED(vkGetPhysicalDeviceMemoryProperties2),
      UNWRAPPED(vkGetPhysicalDeviceQueueFamilyProperties),
      UNWRAPPED(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR),
      UNWRAPPED(vkCreateDevice),
      OWN(vkAllocateMemory, allocate),
      OWN(vkWaitSemaphores, await)};
  const auto found = own.find(name);
  if (found == own.end() || !real) return real;
  return real_functions[name] = real, found->second;
}

PFN_vkVoidFunction of_device(VkDevice device, const char* name) {
  return replace(name, REAL(vkGetDeviceProcAddr)(device, name));
}

}  // namespace

extern "C" [[gnu::visibility("default")]] PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance,
                                                                                   const char* pName) {
  static const auto real = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen(setting("FAKE_VULKAN_LOADER").c_str(), RTLD_NOW | RTLD_DEEPBIND), "vkGetInstanceProcAddr"));
  return replace(pName, real(instance, pName));
}
