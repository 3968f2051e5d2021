// GGUF's container. Every failure is an Error that starts with a path.
#pragma once

#include "lib/checkpoint/json.hpp"
#include "lib/checkpoint/tensor_index.hpp"

namespace ferry {

struct GgufFile {
  Json metadata;  // one object, with the keys as they are
  std::vector<Tensor> tensors;
};

/// The header of one file or shard. Without `vocabulary`, the tokenizer's lists are left out.
GgufFile read_gguf(const std::filesystem::path& file, bool vocabulary = false);

/// The file, or the first shard, that `model` stands for: any file, or a folder that has one model in GGUF and no
/// config.json.
std::optional<std::filesystem::path> find_gguf(const std::filesystem::path& model);

/// Of all shards, by their usual names.
std::multimap<std::string, Tensor> read_gguf_tensors(const std::filesystem::path& first, WatchedFiles& files);

}  // namespace ferry
