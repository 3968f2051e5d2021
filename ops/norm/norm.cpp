#include <ferry/norm.hpp>

#include <ferry/fused.hpp>

#include "offload/call.hpp"
#include "ops/elementwise/kernels.hpp"
#include "ops/formats/kernels.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/norm/kernels.hpp"

namespace ferry {
namespace {

void check_norm(Call& call, const ConstView& x, const ConstView& gain, float eps, const View& out,
                bool takes_f64 = false) {
  takes_f64 ? call.rows("x", x, {Type::f64, Type::f32, Type::bf16}, {kAny, kAny})
            : call.rows("x", x, {Type::f32, Type::bf16}, {kAny, kAny});
  check_gain(call, x, gain, eps);
  call.output_rows("out", out, {x.type()}, x.extents(), {"x"});
}

void check_residual(Call& call, const View& residual, const View& out) {
  call.output_rows("residual", residual,
                   {out.type() == Type::bf16 && residual.type() == Type::f32 ? Type::f32 : out.type()}, out.extents());
}

// A sum waits in `out` for its norm.
void norm_omp(const Launch& launch, const NormCall& c) {
  if (c.ids) (is_gguf(c.x.type()) ? gguf_rows_omp : embed_omp)(launch, c.x, c.ids, c.residual);
  if (c.weights) weighted_sum_omp(launch, {c.x, c.weights, c.addend, c.out});
  const ConstView x = c.ids ? c.residual : c.weights ? c.out : c.x;
  if (c.gain) rms_norm_omp(launch, x, c.ids ? View{} : c.residual, c.gain, c.eps, c.out);
  if (c.second_gain) rms_norm_omp(launch, c.out, {}, c.second_gain, c.eps, c.second_out);
}

}  // namespace

void check_gain(Call& call, const ConstView& x, const ConstView& gain, float eps) {
  call.rows("gain", gain, {x.type()}, {x.extent(1)});
  call.positive("eps", eps);
}

void run_norm(Call& call, const NormCall& arguments) { call.run(arguments, norm_omp); }

void rms_norm(Context& ctx, ConstView x, ConstView gain, double eps, View out) {
  Call call{ctx, "rms_norm"};
  check_norm(call, x, gain, float(eps), out, true);
  if (x.type() != Type::f64) return run_norm(call, {.x = x, .gain = gain, .eps = float(eps), .out = out});
  call.run_portable([&](const Launch& launch) { norm_f64_omp(launch, x, {}, gain, {}, eps, out); });
}

void add_rms_norm(Context& ctx, ConstView x, View residual, ConstView gain, double eps, View out) {
  Call call{ctx, "add_rms_norm"};
  check_norm(call, x, gain, float(eps), out, true);
  check_residual(call, residual, out);
  if (x.type() != Type::f64)
    return run_norm(call, {.x = x, .residual = residual, .gain = gain, .eps = float(eps), .out = out});
  call.run_portable([&](const Launch& launch) { norm_f64_omp(launch, x, residual, gain, {}, eps, out); });
}

void add_rms_norm_twice(Context& ctx, ConstView x, View residual, ConstView gain, ConstView second_gain, float eps,
                        View out, View second_out) {
  Call call{ctx, "add_rms_norm_twice"};
  check_norm(call, x, gain, eps, out);
  check_residual(call, residual, out);
  call.rows("second_gain", second_gain, {x.type()}, gain.extents());
  call.output_rows("second_out", second_out, {x.type()}, x.extents());
  run_norm(call, {x, {}, {}, {}, residual, gain, eps, out, second_gain, second_out});
}

void sum_rms_norm(Context& ctx, ConstView y, ConstView weights, ConstView addend, View residual, ConstView gain,
                  float eps, View out) {
  Call call{ctx, "sum_rms_norm"};
  check_weighted_sum(call, {y, weights, addend, out});
  call.require(out.type() == y.type(), "out is {}; expected {}", name_of(out.type()), name_of(y.type()));
  check_gain(call, out, gain, eps);
  check_residual(call, residual, out);
  run_norm(call, {y, weights, addend, {}, residual, gain, eps, out});
}

void layer_norm(Context& ctx, ConstView x, ConstView gain, ConstView bias, double eps, View out) {
  Call call{ctx, "layer_norm"};
  check_norm(call, x, gain, float(eps), out, true);
  call.rows("bias", bias, {x.type()}, gain.extents());
  if (call.run_tuned(LayerNormCall{x, gain, bias, float(eps), out})) return;
  call.run_portable([&](const Launch& launch) {
    x.type() == Type::f64 ? norm_f64_omp(launch, x, {}, gain, bias, eps, out)
                          : layer_norm_omp(launch, x, gain, bias, float(eps), out);
  });
}

void look_up(Context& ctx, const ConstView& ids, const Embedding& to) {
  Call call{ctx, "embed"};
  const Index hidden = check_table(call, to.table);
  call.rows("ids", ids, {Type::i32}, {kAny});
  call.output_rows("out", to.out, {Type::f32, Type::bf16}, {ids.extent(0), hidden});
  run_norm(call, {to.table, {}, {}, ids, to.out, to.normed ? to.gain : ConstView{}, to.eps, to.normed});
}

void embed(Context& ctx, ConstView table, ConstView ids, View out) { look_up(ctx, ids, {table, out}); }

}  // namespace ferry
