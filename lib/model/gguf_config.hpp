#pragma once

#include "lib/model/config.hpp"

namespace ferry {

/// From a GGUF file's metadata, and from which tensors it has. Errors start with the path and name the key.
Config read_gguf_config(const std::filesystem::path& file);

}  // namespace ferry
