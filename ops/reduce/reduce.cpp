#include <ferry/reduce.hpp>

#include <bit>

#include "offload/call.hpp"
#include "ops/reduce/kernels.hpp"

namespace ferry {

// Few long rows are cut into parts, whose results are then a row of their own.
void reduce(Context& ctx, Reduction reduction, ConstView x, View out) {
  Call call{ctx, "reduce"};
  call.rows("x", x, {Type::f64, Type::f32, Type::bf16}, {kAny, kAny});
  const Index rows = x.extent(0);
  call.output_rows("out", out, {x.type() == Type::f64 ? Type::f64 : Type::f32}, {rows});
  if (call.run_tuned(ReduceCall{reduction, x, out})) return;
  if (reduction >= Reduction::mean)
    return call.run_portable(
        [&](const Launch& launch, Pass& pass) { reduce_over_omp(launch, reduction, x, out.reshape({rows, 1}), pass); });
  const auto waves = Index(std::bit_floor(std::size_t(lesser<Index>(call.launch().waves_to_fill(), 1 << 17))));
  const Index parts = greater<Index>(lesser(waves / greater<Index>(rows, 1), x.extent(1) / 2048), 1);
  call.run_portable([&](const Launch& launch, Pass& pass) {
    auto* scratch = pass.carver.take<std::byte>(parts > 1 ? rows * parts * size_of(out.type()) : 0, 1);
    if (!pass.launches) return;
    const View results = out.reshape({rows, 1}),
               partial = parts > 1 ? View{scratch, out.type(), {rows, parts}} : results;
    reduce_omp(alone_if_short(launch, x.size()), reduction, x, partial);
    if (parts > 1)
      reduce_omp(alone_if_short(launch, partial.size()),
                 reduction == Reduction::sum_of_squares ? Reduction::sum : reduction, partial, results);
  });
}

void reduce_over(Context& ctx, Reduction reduction, ConstView x, View out) {
  Call call{ctx, "reduce_over"};
  call.any_rank("x", x, {Type::f64, Type::f32, Type::bf16, Type::i32, Type::i64});
  Shape shape = x.extents();
  for (int d = 0; d < lesser(x.rank(), out.rank()); ++d)
    if (out.extent(d) == 1) shape[d] = 1;
  call.strided("out", out, {x.type() == Type::bf16 && out.type() == Type::f32 ? Type::f32 : x.type()}, shape);
  call.writes("out");
  call.run_portable([&](const Launch& launch, Pass& pass) { reduce_over_omp(launch, reduction, x, out, pass); });
}

void softmax(Context& ctx, ConstView x, View out) {
  Call call{ctx, "softmax"};
  call.rows("x", x, {Type::f64, Type::f32, Type::bf16}, {kAny, kAny});
  call.output_rows("out", out, {x.type()}, x.extents(), {"x"});
  if (call.run_tuned(SoftmaxCall{x, out})) return;
  call.run_portable([&](const Launch& launch) { softmax_omp(alone_if_short(launch, 32 * x.size()), x, out); });
}

}  // namespace ferry
