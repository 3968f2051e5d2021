#pragma once

#include <ferry/types.hpp>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "offload/files/file.hpp"

namespace ferry {

/// Where a tensor lies. Its bytes are within its file, and if its type is known they match its shape.
struct Tensor {
  std::string name, dtype;
  std::optional<Type> type;  // U8, which holds FP4 values or their scales, is e2m1x2. So is DeepSeek-V4's I8
  std::vector<Index> shape;  // of GGUF's blocks, in values
  std::filesystem::path file;
  Index offset = 0, bytes = 0;
  const char* source_of_settings = "config.json";  // for messages
};

/// The tensors of a checkpoint, in safetensors or GGUF. They have the names that transformers gives those of a causal
/// language model.
class TensorIndex {
 public:
  explicit TensorIndex(std::filesystem::path model);

  /// Null if there is none.
  const Tensor* find(const std::string& name) const;
  /// An Error that names the tensor if there is none.
  const Tensor& at(const std::string& name) const;
  const std::map<std::string, Tensor>& all() const { return tensors_; }
  /// A hash of the tensors' names, types and shapes, and of samples of their values.
  std::uint64_t fingerprint() const;
  /// Throws Error if a file has changed since its header was read.
  void check_unchanged() const { files_.check(); }

  /// What other engines call a tensor, where the language model is part of a larger one.
  std::string published_name(const std::string& name) const;

 private:
  bool nested_ = false;
  std::filesystem::path model_;
  WatchedFiles files_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace ferry
