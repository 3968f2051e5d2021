#include "offload/vulkan/shaders.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/rope/kernels.hpp"
#include "ops/rope/vulkan/arguments.h"

namespace ferry::vulkan {

Decline rope(Pass& pass, const RopeCall& call) {
  const auto& [x, positions, rotation, out] = call;
  if (!are_short({x.extent(1), x.extent(2)})) return kTooLong;
  pass.run(shaders::rope, Pass::each(x.extent(0) * x.extent(2) / 2),
           RopeArguments{pass.in(x), pass.out(out), pass.in(positions), pass.in(rotation.frequencies),
                         byte_stride(x, 0), byte_stride(x, 1), byte_stride(out, 0), byte_stride(out, 1), x.extent(0),
                         int(x.type()), int(x.extent(1)), int(x.extent(2) / 2), rotation.pairing == Pairing::half_split,
                         rotation.magnitude});
  return nullptr;
}

}  // namespace ferry::vulkan
