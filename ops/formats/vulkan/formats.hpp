#pragma once

#include "offload/vulkan/pass.hpp"
#include "ops/formats/kernels.hpp"

namespace ferry::vulkan {

Decline dequantize(Pass& pass, const DequantizeCall& call);

}  // namespace ferry::vulkan
