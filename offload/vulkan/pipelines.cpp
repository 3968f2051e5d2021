#include "offload/vulkan/pipelines.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "offload/files/file.hpp"
#include "offload/files/output_file.hpp"

namespace ferry::vulkan {
namespace {

// Past this a file is mostly of earlier releases' shaders, and is started anew.
constexpr Index kMostCacheBytes = 64 << 20;

std::filesystem::path cache_file(const Gpu& gpu) {
  const char *caches = std::getenv("XDG_CACHE_HOME"), *home = std::getenv("HOME");
  const std::filesystem::path folder = caches && *caches ? caches : home ? std::filesystem::path{home} / ".cache" : "";
  if (!folder.is_absolute()) return {};
  const vk::PhysicalDeviceProperties p = gpu.physical.getProperties();
  return folder / "ferry/pipelines" /
         fmt::format("{:x}-{:x}-{:02x}", p.vendorID, p.deviceID, fmt::join(p.pipelineCacheUUID, ""));
}

// Drivers check whose data it is, but not that it is whole.
std::string heading_of(std::string_view data) {
  return fmt::format("ferry pipelines 1 {:016x}\n", std::hash<std::string_view>{}(data));
}

std::string read_data(const std::filesystem::path& path) {
  try {
    const InputFile file{path};
    const std::string all = file.read_text(0, file.size() <= kMostCacheBytes ? file.size() : 0);
    const std::string data = all.substr(all.find('\n') + 1);
    return all.starts_with(heading_of(data)) ? data : "";
  } catch (const Error&) {
    return "";
  }
}

bool can_set_subgroup(const Gpu& gpu) {
  const auto all = gpu.physical.getProperties2<vk::PhysicalDeviceProperties2, vk::PhysicalDeviceVulkan13Properties>();
  return bool(all.get<vk::PhysicalDeviceVulkan13Properties>().requiredSubgroupSizeStages &
              vk::ShaderStageFlagBits::eCompute);
}

}  // namespace

Pipelines::Pipelines(const Gpu& gpu) : gpu_(gpu), file_(cache_file(gpu)), sets_subgroup_(can_set_subgroup(gpu)) {
  const vk::PushConstantRange range{.stageFlags = vk::ShaderStageFlagBits::eCompute, .size = kPushBytes};
  layout_ = gpu.device.createPipelineLayout({.pushConstantRangeCount = 1, .pPushConstantRanges = &range});
  cache_ = read_cache();
  bytes_read_ = cache_.getData().size();
}

Pipelines::~Pipelines() {
  try {
    if (!file_.empty() && !made_.empty()) write_cache();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without the file, they are only compiled again
  }
}

vk::raii::PipelineCache Pipelines::read_cache() const {
  const std::string data = read_data(file_);
  return gpu_.device.createPipelineCache({.initialDataSize = data.size(), .pInitialData = data.data()});
}

// Another process may have added to the file meanwhile.
void Pipelines::write_cache() const {
  if (cache_.getData().size() == bytes_read_ && !read_data(file_).empty()) return;
  cache_.merge(*read_cache());
  const std::vector<std::uint8_t> data = cache_.getData();
  std::filesystem::create_directories(file_.parent_path());
  write_file(file_, heading_of(bytes_of(data)).append(bytes_of(data)));
}

vk::Pipeline Pipelines::get(const Shader& shader, const std::vector<int>& constants) {
  const std::scoped_lock lock{making_};
  if (const auto found = made_.find({&shader, constants}); found != made_.end()) return found->second;
  std::vector<vk::SpecializationMapEntry> entries;
  for (std::uint32_t id = 0; id < constants.size(); ++id) entries.push_back({id, id * 4, 4});
  const vk::SpecializationInfo specialization{.mapEntryCount = std::uint32_t(entries.size()),
                                              .pMapEntries = entries.data(),
                                              .dataSize = 4 * constants.size(),
                                              .pData = constants.data()};
  const vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{.requiredSubgroupSize =
                                                                           std::uint32_t(gpu_.adapter.subgroup)};
  const auto code = gpu_.device.createShaderModule({.codeSize = shader.size_bytes(), .pCode = shader.data()});
  const vk::PipelineShaderStageCreateInfo stage{.pNext = sets_subgroup_ ? &subgroup : nullptr,
                                                .flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroups,
                                                .stage = vk::ShaderStageFlagBits::eCompute,
                                                .module = code,
                                                .pName = "main",
                                                .pSpecializationInfo = &specialization};
  auto pipeline = gpu_.device.createComputePipeline(cache_, {.stage = stage, .layout = layout_});
  return made_.emplace(std::pair{&shader, constants}, std::move(pipeline)).first->second;
}

}  // namespace ferry::vulkan
