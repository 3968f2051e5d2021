#include "offload/vulkan/instance.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <thread>

#include "offload/integers.hpp"
#include "offload/shared_library.hpp"
#include "offload/text.hpp"

namespace ferry::vulkan {
namespace {

using Physical = vk::raii::PhysicalDevice;
using Features = vk::StructureChain<vk::PhysicalDeviceFeatures2, vk::PhysicalDeviceVulkan11Features,
                                    vk::PhysicalDeviceVulkan12Features, vk::PhysicalDeviceVulkan13Features,
                                    vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>;

constexpr int kGuessedUnits = 16;

// Calls `visit(name, flag)` for each feature that all shaders need.
template <class Visit>
void for_each_need(Features& all, Visit visit) {
  auto& core = all.get<vk::PhysicalDeviceFeatures2>().features;
  auto& v11 = all.get<vk::PhysicalDeviceVulkan11Features>();
  auto& v12 = all.get<vk::PhysicalDeviceVulkan12Features>();
  auto& v13 = all.get<vk::PhysicalDeviceVulkan13Features>();
#define FERRY_NEED(set, feature) visit(#feature, (set).feature)
  FERRY_NEED(core, shaderInt16), FERRY_NEED(core, shaderInt64), FERRY_NEED(v11, storageBuffer16BitAccess);
  FERRY_NEED(v12, shaderInt8), FERRY_NEED(v12, storageBuffer8BitAccess), FERRY_NEED(v12, scalarBlockLayout);
  FERRY_NEED(v12, bufferDeviceAddress), FERRY_NEED(v12, timelineSemaphore), FERRY_NEED(v12, vulkanMemoryModel);
  FERRY_NEED(v12, shaderSubgroupExtendedTypes), FERRY_NEED(v13, subgroupSizeControl);
  FERRY_NEED(v13, computeFullSubgroups), FERRY_NEED(v13, shaderIntegerDotProduct), FERRY_NEED(v13, maintenance4);
#undef FERRY_NEED
}

Features features_of(const Physical& device) {
  Features features;
  if (!has_extension(device, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME))
    features.unlink<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>();
  (*device).getFeatures2(&features.get<vk::PhysicalDeviceFeatures2>(), *device.getDispatcher());
  return features;
}

template <class Part>
Part properties_of(const Physical& device) {
  return device.getProperties2<vk::PhysicalDeviceProperties2, Part>().template get<Part>();
}

PFN_vkGetInstanceProcAddr find_loader() {
  const SharedLibrary loader{"libvulkan.so.1"};
  if (!loader) fail("the Vulkan loader cannot be opened ({}); Debian has it in libvulkan1", dlerror());
  auto* entry = loader.find<std::remove_pointer_t<PFN_vkGetInstanceProcAddr>>("vkGetInstanceProcAddr");
  if (!entry) fail("libvulkan.so.1 is no Vulkan loader");
  return entry;
}

std::string driver_variables() {
  std::string text;
  for (const char* name :
       {"VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_LOADER_DRIVERS_SELECT", "VK_LOADER_DRIVERS_DISABLE"})
    if (const char* value = std::getenv(name)) text += fmt::format("; {} is \"{}\"", name, value);
  return text;
}

Adapter::Kind kind_of(vk::PhysicalDeviceType type) {
  if (type == vk::PhysicalDeviceType::eCpu) return Adapter::Kind::software;
  return type == vk::PhysicalDeviceType::eIntegratedGpu ? Adapter::Kind::integrated : Adapter::Kind::discrete;
}

int count_units(const Physical& device, Adapter::Kind kind) {
  if (has_extension(device, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
    return int(properties_of<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV>(device).shaderSMCount);
  if (has_extension(device, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
    return int(properties_of<vk::PhysicalDeviceShaderCoreProperties2AMD>(device).activeComputeUnitCount);
  return kind == Adapter::Kind::software ? int(std::thread::hardware_concurrency()) : kGuessedUnits;
}

// The largest whose sides are 8 or 16, and no longer than a subgroup.
MatrixShape choose_matrices(const Physical& device, int subgroup) {
  MatrixShape best;
  for (const vk::CooperativeMatrixPropertiesKHR& p : device.getCooperativeMatrixPropertiesKHR()) {
    const MatrixShape shape{int(p.MSize), int(p.NSize), int(p.KSize)};
    const auto fits = [&](int side) { return (side == 8 || side == 16) && side <= subgroup; };
    if (p.AType == vk::ComponentTypeKHR::eFloat16 && p.BType == p.AType && p.CType == vk::ComponentTypeKHR::eFloat32 &&
        p.ResultType == p.CType && p.scope == vk::ScopeKHR::eSubgroup && fits(shape.m) && fits(shape.n) &&
        fits(shape.k) && shape.m * shape.n * shape.k > best.m * best.n * best.k)
      best = shape;
  }
  return best;
}

void add_capabilities(const Physical& device, Adapter& adapter) {
  const auto require = [&](bool has, const char* what) {
    if (!has) adapter.lacks.append(adapter.lacks.empty() ? "" : ", ").append(what);
  };
  Features features = features_of(device);
  for_each_need(features, [&](const char* name, vk::Bool32 has) { require(has, name); });
  const vk::PhysicalDeviceLimits limits = device.getProperties().limits;
  const auto v11 = properties_of<vk::PhysicalDeviceVulkan11Properties>(device);
  const auto v12 = properties_of<vk::PhysicalDeviceVulkan12Properties>(device);
  const auto v13 = properties_of<vk::PhysicalDeviceVulkan13Properties>(device);
  adapter.subgroup = int(std::clamp(32U, v13.minSubgroupSize, v13.maxSubgroupSize));
  const std::uint64_t in_subgroups = std::uint64_t{v13.maxComputeWorkgroupSubgroups} * adapter.subgroup;
  adapter.most_threads = int(std::bit_floor(std::min<std::uint64_t>(
      {1024, limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], in_subgroups})));
  adapter.shared_bytes = int(limits.maxComputeSharedMemorySize);
  adapter.largest_allocation =
      Index(std::min({v11.maxMemoryAllocationSize, v13.maxBufferSize, vk::DeviceSize{1} << 60})) & -256;

  const auto operations = vk::SubgroupFeatureFlagBits::eArithmetic | vk::SubgroupFeatureFlagBits::eShuffle;
  require((v11.subgroupSupportedOperations & operations) == operations, "subgroup arithmetic and shuffles");
  require(v13.minSubgroupSize == v13.maxSubgroupSize ||
              (v13.requiredSubgroupSizeStages & vk::ShaderStageFlagBits::eCompute),
          "a fixed size of subgroups");
  require(adapter.subgroup >= 4 && adapter.subgroup <= 64, "subgroups of 4 to 64");
  require(v12.shaderSignedZeroInfNanPreserveFloat32, "shaderSignedZeroInfNanPreserveFloat32");
  require(limits.maxPushConstantsSize >= kPushBytes, "256 bytes of push constants");
  require(adapter.most_threads >= kLeastThreads, "workgroups of 256");
  require(adapter.shared_bytes >= 32 << 10, "32 KiB of shared memory");
  if (features.get<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>().cooperativeMatrix && adapter.subgroup <= 32 &&
      features.get<vk::PhysicalDeviceVulkan12Features>().shaderFloat16 && v12.shaderRoundingModeRTEFloat16 &&
      v12.shaderSignedZeroInfNanPreserveFloat16)
    adapter.matrices = choose_matrices(device, adapter.subgroup);
}

// One with no graphics is not held up by the screen's work.
std::uint32_t choose_family(const Physical& device) {
  const auto families = device.getQueueFamilyProperties();
  const auto merit = [](const vk::QueueFamilyProperties& family) {
    return !(family.queueFlags & vk::QueueFlagBits::eCompute) ? 0
           : family.queueFlags & vk::QueueFlagBits::eGraphics ? 1
                                                              : 2;
  };
  return std::uint32_t(std::ranges::max_element(families, {}, merit) - families.begin());
}

}  // namespace

Instance::Instance() : loader(find_loader()) {
  try {
    const vk::ApplicationInfo application{.pEngineName = "Ferry", .apiVersion = VK_API_VERSION_1_3};
    instance = loader.createInstance({.pApplicationInfo = &application});
    devices = instance.enumeratePhysicalDevices();
  } catch (const vk::SystemError& error) {
    fail("the Vulkan loader finds no driver that starts ({}){}", error.what(), driver_variables());
  }
  if (devices.empty()) fail("the Vulkan loader shows no device{}", driver_variables());
}

bool has_extension(const Physical& device, std::string_view name) {
  return std::ranges::any_of(device.enumerateDeviceExtensionProperties(),
                             [&](const vk::ExtensionProperties& one) { return one.extensionName.data() == name; });
}

std::vector<Heap> heaps_of(const Physical& device, Adapter::Kind kind, bool has_budget) {
  vk::PhysicalDeviceMemoryBudgetPropertiesEXT budget;
  vk::PhysicalDeviceMemoryProperties2 all{.pNext = has_budget ? &budget : nullptr};
  (*device).getMemoryProperties2(&all, *device.getDispatcher());
  const auto merit = [&](const Heap& heap) {
    return std::pair{bool(all.memoryProperties.memoryHeaps[heap.index].flags & vk::MemoryHeapFlagBits::eDeviceLocal),
                     heap.bytes};
  };
  std::vector<Heap> heaps;
  for (std::uint32_t i = 0; i < all.memoryProperties.memoryHeapCount; ++i) {
    const auto bytes = Index(all.memoryProperties.memoryHeaps[i].size);
    heaps.push_back(
        {i, bytes, has_budget ? greater<Index>(Index(budget.heapBudget[i] - budget.heapUsage[i]), 0) : bytes});
  }
  std::ranges::sort(heaps, std::greater{}, merit);
  if (kind == Adapter::Kind::discrete) heaps.resize(1);
  return heaps;
}

Adapter adapter_of(const Physical& device) {
  const vk::PhysicalDeviceProperties properties = device.getProperties();
  Adapter adapter{.name = properties.deviceName.data(),
                  .version = fmt::format("{}.{}", VK_API_VERSION_MAJOR(properties.apiVersion),
                                         VK_API_VERSION_MINOR(properties.apiVersion)),
                  .kind = kind_of(properties.deviceType)};
  if (properties.apiVersion < VK_API_VERSION_1_3) return adapter.lacks = "Vulkan 1.3", adapter;
  const auto v12 = properties_of<vk::PhysicalDeviceVulkan12Properties>(device);
  adapter.driver = fmt::format("{} {}", v12.driverName.data(), v12.driverInfo.data());
  if (has_extension(device, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME)) {
    const auto bus = properties_of<vk::PhysicalDevicePCIBusInfoPropertiesEXT>(device);
    adapter.pci_address =
        fmt::format("{:04x}:{:02x}:{:02x}.{:x}", bus.pciDomain, bus.pciBus, bus.pciDevice, bus.pciFunction);
  }
  for (const Heap& heap : heaps_of(device, adapter.kind, has_extension(device, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME)))
    adapter.memory_bytes += heap.bytes, adapter.free_bytes += heap.free_bytes;
  adapter.compute_units = greater(count_units(device, adapter.kind), 1);
  add_capabilities(device, adapter);
  return adapter;
}

vk::raii::Device open_device(const Physical& device, const Adapter& adapter, std::uint32_t& family) {
  Features features;
  for_each_need(features, [](const char*, vk::Bool32& wanted) { wanted = true; });
  std::vector<const char*> extensions;
  if (has_extension(device, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME))
    extensions.push_back(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  if (adapter.matrices.m > 0) {
    extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
    features.get<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>().cooperativeMatrix = true;
    features.get<vk::PhysicalDeviceVulkan12Features>().shaderFloat16 = true;
  } else {
    features.unlink<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>();
  }
  const float priority = 1;
  const vk::DeviceQueueCreateInfo queue{
      .queueFamilyIndex = family = choose_family(device), .queueCount = 1, .pQueuePriorities = &priority};
  return device.createDevice({.pNext = &features.get<vk::PhysicalDeviceFeatures2>(),
                              .queueCreateInfoCount = 1,
                              .pQueueCreateInfos = &queue,
                              .enabledExtensionCount = std::uint32_t(extensions.size()),
                              .ppEnabledExtensionNames = extensions.data()});
}

std::vector<Adapter> survey() {
  const Instance instance;
  std::vector<Adapter> adapters(instance.devices.size());
  try {
    std::ranges::transform(instance.devices, adapters.begin(), adapter_of);
  } catch (const vk::SystemError& error) {
    fail("a Vulkan driver does not describe its device ({})", error.what());
  }
  return adapters;
}

}  // namespace ferry::vulkan
