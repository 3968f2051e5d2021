#include "ops/elementwise/vulkan/elementwise.hpp"
#include "offload/vulkan/shaders.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/elementwise/vulkan/arguments.h"

namespace ferry::vulkan {

Decline swiglu(Pass& pass, const SwigluCall& call) {
  const auto& [gate, up, out, glu] = call;
  if (!are_short({out.extent(1)})) return kTooLong;
  pass.run(shaders::swiglu, Pass::each(out.size()),
           SwigluArguments{rows_in(pass, gate), rows_in(pass, up), rows_out(pass, out), out.extent(0),
                           int(out.extent(1)), glu.slope, glu.limit, glu.offset});
  return nullptr;
}

Decline add_bias(Pass& pass, const BiasCall& call) {
  const auto& [x, bias, activation, out] = call;
  if (x.type() == Type::f64) return kNoF64;
  if (activation != Activation::identity) return "it takes no activation but the identity";
  if (!are_short({x.extent(1)})) return kTooLong;
  pass.run(shaders::bias, Pass::each(x.extent(0) * ceil_div(x.extent(1), 8)),
           BiasArguments{rows_in(pass, x), rows_in(pass, bias), rows_out(pass, out), x.extent(0), int(x.extent(1))});
  return nullptr;
}

}  // namespace ferry::vulkan
