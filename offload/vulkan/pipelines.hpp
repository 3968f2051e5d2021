// Shaders as the driver has compiled them: made on first use, and kept on disk.
#pragma once

#include <filesystem>
#include <map>

#include "offload/vulkan/gpu.hpp"
#include "offload/vulkan/pass.hpp"

namespace ferry::vulkan {

class Pipelines {
 public:
  explicit Pipelines(const Gpu& gpu);
  Pipelines(const Pipelines&) = delete;
  Pipelines& operator=(const Pipelines&) = delete;
  /// Adds any new ones to the file.
  ~Pipelines();

  vk::PipelineLayout layout() const { return layout_; }
  /// `constants` are those with the ids from 0 on. Any thread may call it.
  vk::Pipeline get(const Shader& shader, const std::vector<int>& constants);

 private:
  vk::raii::PipelineCache read_cache() const;
  void write_cache() const;

  const Gpu& gpu_;
  const std::filesystem::path file_;  // empty if the user has no folder for caches
  const bool sets_subgroup_;
  vk::raii::PipelineLayout layout_ = nullptr;
  vk::raii::PipelineCache cache_ = nullptr;
  std::size_t bytes_read_ = 0;
  std::mutex making_;
  std::map<std::pair<const Shader*, std::vector<int>>, vk::raii::Pipeline> made_;
};

}  // namespace ferry::vulkan
