#include <ferry/norm.hpp>

#include <ferry/fused.hpp>

#include "offload/call.hpp"
#include "ops/elementwise/kernels.hpp"
#include "ops/first_use/cases.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/norm/kernels.hpp"

namespace ferry {
namespace {

void check_residual(const Call& call, const ConstView& x, const View& residual, const ConstView& gain,
                    const View& out) {
  call.output_rows("residual", residual,
                   {out.type() == Type::bf16 && residual.type() == Type::f32 ? Type::f32 : out.type()}, out.extents());
  call.apart("residual", residual, "x", x);
  call.apart("residual", residual, "gain", gain);
  call.apart("out", out, "residual", residual);
}

// A sum waits in `out` for its norm.
void norm_omp(const Launch& launch, const NormCall& c) {
  if (c.ids) embed_omp(launch, c.x, c.ids, c.residual);
  if (c.weights) weighted_sum_omp(launch, {c.x, c.weights, c.addend, c.out});
  const ConstView x = c.ids ? c.residual : c.weights ? c.out : c.x;
  if (c.gain) rms_norm_omp(launch, x, c.ids ? View{} : c.residual, c.gain, c.eps, c.out);
  if (c.second_gain) rms_norm_omp(launch, c.out, {}, c.second_gain, c.eps, c.second_out);
}

}  // namespace

void check_norm(const Call& call, const ConstView& x, const ConstView& gain, float eps, const View& out,
                bool takes_f64) {
  takes_f64 ? call.rows("x", x, {Type::f64, Type::f32, Type::bf16}, {kAny, kAny})
            : call.rows("x", x, {Type::f32, Type::bf16}, {kAny, kAny});
  call.rows("gain", gain, {x.type()}, {x.extent(1)});
  call.output_rows("out", out, {x.type()}, x.extents());
  call.positive("eps", eps);
  call.apart_or_same("out", out, "x", x);
  call.apart("out", out, "gain", gain);
}

void run_norm(Call& call, const NormCall& arguments) {
  if (!call.run_tuned(tuned::norm, arguments))
    call.run_portable([&](const Launch& launch) { norm_omp(launch, arguments); });
}

void rms_norm(Context& ctx, ConstView x, ConstView gain, double eps, View out) {
  Call call{ctx, "rms_norm"};
  check_norm(call, x, gain, float(eps), out, true);
  if (x.type() != Type::f64) return run_norm(call, {.x = x, .gain = gain, .eps = float(eps), .out = out});
  call.run_portable([&](const Launch& launch) { norm_f64_omp(launch, x, {}, gain, {}, eps, out); });
}

void add_rms_norm(Context& ctx, ConstView x, View residual, ConstView gain, double eps, View out) {
  Call call{ctx, "add_rms_norm"};
  check_norm(call, x, gain, float(eps), out, true);
  check_residual(call, x, residual, gain, out);
  if (x.type() != Type::f64)
    return run_norm(call, {.x = x, .residual = residual, .gain = gain, .eps = float(eps), .out = out});
  call.run_portable([&](const Launch& launch) { norm_f64_omp(launch, x, residual, gain, {}, eps, out); });
}

void add_rms_norm_twice(Context& ctx, ConstView x, View residual, ConstView gain, ConstView second_gain, float eps,
                        View out, View second_out) {
  Call call{ctx, "add_rms_norm_twice"};
  check_norm(call, x, gain, eps, out);
  check_residual(call, x, residual, gain, out);
  call.rows("second_gain", second_gain, {x.type()}, gain.extents());
  call.output_rows("second_out", second_out, {x.type()}, x.extents());
  for (const auto& [name, other] : {std::pair{"x", x}, {"residual", residual}, {"out", out}, {"gain", gain}})
    call.apart("second_out", second_out, name, other);
  for (const auto& [name, output] : {std::pair{"residual", residual}, {"out", out}, {"second_out", second_out}})
    call.apart(name, output, "second_gain", second_gain);
  run_norm(call, {x, {}, {}, {}, residual, gain, eps, out, second_gain, second_out});
}

void sum_rms_norm(Context& ctx, ConstView y, ConstView weights, ConstView addend, View residual, ConstView gain,
                  float eps, View out) {
  Call call{ctx, "sum_rms_norm"};
  check_weighted_sum(call, {y, weights, addend, out});
  call.output_rows("out", out, {y.type()}, out.extents());
  check_norm(call, out, gain, eps, out);
  check_residual(call, {}, residual, gain, out);
  for (const auto& [name, input] : {std::pair{"y", y}, {"weights", weights}, {"addend", addend}})
    call.apart("residual", residual, name, input);
  run_norm(call, {y, weights, addend, {}, residual, gain, eps, out});
}

void layer_norm(Context& ctx, ConstView x, ConstView gain, ConstView bias, double eps, View out) {
  Call call{ctx, "layer_norm"};
  check_norm(call, x, gain, float(eps), out, true);
  call.rows("bias", bias, {x.type()}, gain.extents());
  call.apart("out", out, "bias", bias);
  call.run_portable([&](const Launch& launch) {
    x.type() == Type::f64 ? norm_f64_omp(launch, x, {}, gain, bias, eps, out)
                          : layer_norm_omp(launch, x, gain, bias, float(eps), out);
  });
}

}  // namespace ferry
