// What ferry-quantize needs of the model's code. The libraries export it for that program alone: it is no part of the
// public interface, and changes freely.
#pragma once

#include <ferry/context.hpp>

#include <span>

#include "lib/checkpoint/safetensors.hpp"
#include "lib/model/config.hpp"

namespace ferry::internal {

/// How much each column of an expert's matrices matters: the mean square of its input.
struct Importance {
  std::vector<float> hidden, inner;  // for gate and up; for down
  Index tokens = 0;                  // that were routed to it
};

/// An expert that gets fewer tokens is also shown others, up to this number.
constexpr Index kLeastExpertTokens = 64;

/// The residual stream [tokens, hidden] before the first layer.
FERRY_API std::vector<float> embed_tokens(const Config& config, const TensorIndex& tensors,
                                          std::span<const std::int32_t> tokens);

/// Takes the residual stream through one layer, in f32, and gives the importance for each of its experts. The tokens
/// are cut into sequences of 512, or fewer where the context limit or the indexer's choice is shorter. The device
/// holds either one routed expert or the rest of the layer, and the host holds a second array like `stream`.
FERRY_API std::vector<Importance> calibrate_layer(Context& ctx, const Config& config, const TensorIndex& tensors,
                                                  Index layer, std::span<float> stream);

}  // namespace ferry::internal
