#include <ferry/elementwise.hpp>

#include "offload/call.hpp"
#include "ops/elementwise/kernels.hpp"

namespace ferry {

void swiglu(Context& ctx, ConstView gate, ConstView up, View out) {
  Call call{ctx, "swiglu"};
  call.rows("gate", gate, {Type::f32, Type::bf16}, {kAny, kAny});
  call.rows("up", up, {gate.type()}, gate.extents());
  call.output_rows("out", out, {Type::f32, Type::bf16}, gate.extents(), {"gate", "up"});
  if (call.run_tuned(SwigluCall{gate, up, out})) return;
  call.run_portable([&](const Launch& launch) { swiglu_omp(launch, gate, up, out); });
}

void bias_activate(Context& ctx, ConstView x, ConstView bias, Activation activation, View out) {
  Call call{ctx, "bias_activate"};
  call.rows("x", x, {Type::f64, Type::f32, Type::bf16}, {kAny, kAny});
  if (bias) call.rows("bias", bias, {x.type()}, {x.extent(1)});
  call.output_rows("out", out, {x.type()}, x.extents(), {"x"});
  if (call.run_tuned(BiasCall{x, bias, activation, out})) return;
  call.run_portable([&](const Launch& launch) {
    bias_activate_omp(alone_if_short(launch, 32 * x.size()), x, bias, activation, out);
  });
}

}  // namespace ferry
