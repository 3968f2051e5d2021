#include "offload/vulkan/shaders.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/reduce/kernels.hpp"
#include "ops/reduce/vulkan/arguments.h"

namespace ferry::vulkan {
namespace {

Decline run_on_rows(Pass& pass, const Shader& shader, const ReduceCall& call) {
  const Index columns = call.x.extent(1);
  if (call.x.type() == Type::f64) return kNoF64;
  if (!are_short({columns})) return kTooLong;
  pass.run(shader, {call.x.extent(0), threads_for_row(pass, columns, 4)},
           ReduceArguments{rows_in(pass, call.x), rows_out(pass, call.out), int(columns), int(call.reduction)});
  return nullptr;
}

}  // namespace

Decline reduce(Pass& pass, const ReduceCall& call) { return run_on_rows(pass, shaders::reduce, call); }
Decline softmax(Pass& pass, const SoftmaxCall& call) {
  return run_on_rows(pass, shaders::softmax, {{}, call.x, call.out});
}

}  // namespace ferry::vulkan
