#pragma once

#include "lib/checkpoint/tensor_index.hpp"

namespace ferry {

/// The tensors in the header of one safetensors file. Every failure is an Error that starts with the path.
std::vector<Tensor> read_safetensors_header(const std::filesystem::path& file);

constexpr const char *kSingleFile = "model.safetensors", *kIndexFile = "model.safetensors.index.json";

/// Those of the single file, or else of the shards that the index names, by their usual names.
std::multimap<std::string, Tensor> read_safetensors(const std::filesystem::path& folder, WatchedFiles& files);

}  // namespace ferry
