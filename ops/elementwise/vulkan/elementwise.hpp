#pragma once

#include "offload/vulkan/pass.hpp"
#include "ops/elementwise/kernels.hpp"

namespace ferry::vulkan {

Decline swiglu(Pass& pass, const SwigluCall& call);

}  // namespace ferry::vulkan
