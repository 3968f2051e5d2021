// A checkpoint's tensors, against those that its configuration calls for.
#pragma once

#include <ferry/error.hpp>

#include "lib/checkpoint/config.hpp"
#include "lib/checkpoint/safetensors.hpp"

namespace ferry::internal {

/// Throws Error, naming the tensor, if one that the model needs is missing or misshapen, or if a module that runs has
/// one that would change its result and that Ferry does not apply.
FERRY_API void check_weights(const Config& config, const TensorIndex& tensors);

}  // namespace ferry::internal
