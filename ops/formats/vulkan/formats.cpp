#include "ops/formats/vulkan/formats.hpp"
#include "offload/vulkan/shaders.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/formats/vulkan/arguments.h"

namespace ferry::vulkan {

// Only the narrow loads see FP8's NaN.
Decline dequantize(Pass& pass, const DequantizeCall& call) {
  const Matrix& w = call.matrix;
  if (!are_short({w.rows, w.columns})) return kTooLong;
  const Index rows = call.out.extent(0);
  pass.run(shaders::dequantize, Pass::each(rows * ceil_div(w.columns, 16), constants_for(w, is_whole(w) && !w.scales)),
           DequantizeArguments{matrix_in(pass, w), rows_out(pass, call.out), pass.in(call.ids), rows});
  return nullptr;
}

Decline convert(Pass& pass, const ConvertCall& call) {
  pass.run(shaders::convert, Pass::each(call.in.size()),
           ConvertArguments{rows_in(pass, call.in), rows_out(pass, call.out), call.in.extent(0), call.in.extent(1)});
  return nullptr;
}

Decline fill_random(Pass& pass, const RandomCall& call) {
  const RandomBits& bits = call.bits;
  pass.run(shaders::random, Pass::each(ceil_div(call.array.bytes(), 4)),
           RandomArguments{pass.out(call.array), call.array.bytes(), Index(call.seed), int(bits.mask), int(bits.base),
                           bits.block_bytes, bits.units.first, bits.units.count, int(bits.units.bytes)});
  return nullptr;
}

}  // namespace ferry::vulkan
