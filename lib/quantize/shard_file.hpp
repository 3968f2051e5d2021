#pragma once

#include "lib/checkpoint/safetensors.hpp"
#include "offload/files/file.hpp"
#include "offload/files/output_file.hpp"

namespace ferry::quantizer {

/// Writes a safetensors file, in which every tensor is aligned to its type, as an OutputFile.
class ShardFile {
 public:
  /// Of each tensor it takes the name, dtype, shape and bytes.
  ShardFile(const std::filesystem::path& path, const std::vector<Tensor>& tensors);

  /// Adds to a tensor's bytes. Tensors may take turns.
  void append(const std::string& name, std::string_view bytes);
  void finish();

 private:
  struct Room {
    Index next, end;
  };
  OutputFile file_;
  Index data_start_ = 0;
  std::map<std::string, Room> rooms_;
};

}  // namespace ferry::quantizer
