#include <ferry/linear.hpp>

#include "offload/call.hpp"
#include "ops/gemm/kernels.hpp"
#include "ops/linear/kernels.hpp"

namespace ferry {
namespace {

void check_output(Call& call, const ConstView& x, Index rows, const View& out) {
  Shape shape = x.extents();
  shape[shape.rank() - 1] = rows;
  call.output_rows("out", out, {Type::f32, Type::bf16}, shape);
}

void linear_in_f64(Call& call, const ConstView& x, const Weights& weights, const View& out, bool batched) {
  const auto shape = [&](Index rows, Index columns) {
    return batched ? Shape{x.extent(0), rows, columns} : Shape{rows, columns};
  };
  const ConstView& w = weights.values;
  call.rows("x", x, {Type::f64}, shape(kAny, kAny));
  call.rows("weights", w, {Type::f64}, shape(kAny, x.extent(batched + 1)));
  call.require(!weights.scales, "weights is f64, which takes no scales");
  call.output_rows("out", out, {Type::f64}, shape(x.extent(batched), w.extent(batched)));
  run_gemm(call, {1, batched ? x : as_batch(x), (batched ? w : as_batch(w)).transpose(1, 2), 0,
                  batched ? out : as_batch(out)});
}

}  // namespace

void linear(Context& ctx, ConstView x, const Weights& weights, View out) { run_linear(ctx, x, weights, out, {}); }

void run_linear(Context& ctx, const ConstView& x, const Weights& weights, const View& out, const Fusion& fusion) {
  Call call{ctx, "linear"};
  if (x.type() == Type::f64) return linear_in_f64(call, x, weights, out, false);
  call.rows("x", x, {Type::f32, Type::bf16}, {kAny, kAny});
  const Matrix matrix = check_matrix(call, "weights", weights, {kAny, x.extent(1)});
  check_output(call, x, matrix.rows, out);
  if (call.run_tuned(LinearCall{.x = as_batch(x), .weights = matrix, .out = as_batch(out), .fusion = fusion})) return;
  call.run_portable(
      [&](const Launch& launch, Pass& pass) { product_omp(launch, {as_batch(x), matrix, as_batch(out)}, pass); });
}

void batched_linear(Context& ctx, ConstView x, const Weights& weights, View out) {
  Call call{ctx, "batched_linear"};
  if (x.type() == Type::f64) return linear_in_f64(call, x, weights, out, true);
  call.rows("x", x, {Type::f32, Type::bf16}, {kAny, kAny, kAny});
  const Matrix matrix = check_matrix(call, "weights", weights, {x.extent(0), kAny, x.extent(2)});
  check_output(call, x, matrix.rows, out);
  if (call.run_tuned(LinearCall{x, {}, matrix, out})) return;
  call.run_portable([&](const Launch& launch, Pass& pass) { product_omp(launch, {x, matrix, out}, pass); });
}

void grouped_linear(Context& ctx, ConstView x, ConstView groups, const Weights& weights, View out) {
  Call call{ctx, "grouped_linear"};
  call.rows("x", x, {Type::f32, Type::bf16}, {kAny, kAny});
  const Index tokens = x.extent(0);
  call.rows("groups", groups, {Type::i32}, {tokens});
  const Matrix matrix = check_matrix(call, "weights", weights, {kAny, kAny, x.extent(1)});
  call.require(tokens < INT32_MAX && matrix.count < INT32_MAX, "there must be fewer than 2^31 tokens and matrices");
  check_output(call, x, matrix.rows, out);
  if (call.run_tuned(LinearCall{as_batch(x), groups, matrix, as_batch(out)})) return;
  call.run_portable([&](const Launch& launch, Pass& pass) {
    auto* places = pass.carver.take<Place>(tokens, 1);
    if (!pass.launches) return;
    const int tile = tile_tokens(launch, x, matrix, tokens);
    schedule_omp(launch, static_cast<const std::int32_t*>(groups.data()), tokens, matrix.count, tile, places);
    product_omp(launch, {as_batch(x), matrix, as_batch(out), places, tile}, pass);
  });
}

}  // namespace ferry
