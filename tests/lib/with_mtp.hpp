#pragma once

#include "lib/checkpoint/json.hpp"
#include "lib/checkpoint/safetensors.hpp"
#include "offload/files/file.hpp"
#include "support/device.hpp"
#include "support/files.hpp"

namespace ferry::test {

/// glm-dsa, which keeps 16 keys, with an MTP layer: a copy of its last layer, and random tensors of its own.
struct WithMtp : TemporaryFolder {
  explicit WithMtp(bool shares_keys) {
    const fs::path source = checkpoint("glm-dsa");
    const std::string file = read_file(source / "model.safetensors"), last = "model.layers.2.", mtp = "model.layers.3.";
    Json header, config = Json::parse(read_file(source / "config.json"));
    std::string data;
    const auto add = [&](const std::string& name, const std::string& dtype, const Json& shape, std::string_view bytes) {
      header[name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {data.size(), data.size() + bytes.size()}}};
      data += bytes;
    };
    for (const Tensor& tensor : read_safetensors_header(source / "model.safetensors")) {
      const std::string_view bytes = std::string_view{file}.substr(tensor.offset, tensor.bytes);
      add(tensor.name, tensor.dtype, tensor.shape, bytes);
      if (tensor.name.starts_with(last)) add(mtp + tensor.name.substr(last.size()), tensor.dtype, tensor.shape, bytes);
    }
    std::uint64_t seed = 0;
    for (const char* name : {"enorm", "hnorm", "shared_head.norm"})
      add(mtp + name + ".weight", "BF16", {64}, bytes_of(normal(Type::bf16, {64}, Seed{++seed}).bytes()));
    add(mtp + "eh_proj.weight", "BF16", {64, 128}, bytes_of(normal(Type::bf16, {64, 128}, Seed{9}, 0.003).bytes()));
    config["index_share_for_mtp_iteration"] = shares_keys;
    write("config.json", config.dump());
    write("model.safetensors", safetensors(header.dump(), 0) + data);
  }
};

}  // namespace ferry::test
