#include "offload/omp/vector.hpp"
#include "ops/elementwise/kernels.hpp"
#include "ops/linear/kernels.hpp"
#include "ops/moe/kernels.hpp"

namespace ferry {
namespace {

// x[i, :] += biases[ids[i], :], where that is an expert. x is contiguous.
void add_biases(const Launch& launch, const ConstView& id_view, const ConstView& bias_view, const View& x_view) {
  if (!bias_view) return;
  const auto* ids = static_cast<const std::int32_t*>(id_view.data());
  const auto* biases = static_cast<const float*>(bias_view.data());
  const Index experts = bias_view.extent(0), width = bias_view.extent(1), count = x_view.size();
  const Index row_stride = bias_view.stride(0), column_stride = bias_view.stride(1);
  const Type type = x_view.type();
  void* x = x_view.data();
  const Grid grid = alone_if_short(launch, 8 * count).grid(ceil_div(count, launch.wave_width));
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(ids, biases, x)
  for (Index i = 0; i < count; ++i)
    if (const Index id = ids[i / width]; id >= 0 && id < experts)
      write_activation(type, x, i, read_activation(type, x, i) + biases[id * row_stride + i % width * column_stride]);
}

}  // namespace

// Three grouped products on one schedule.
void experts_omp(const Launch& launch, const ExpertsCall& call, Pass& pass) {
  const Index pairs = call.ids.size(), k = call.ids.extent(1);
  const auto take = [&](Type type) {
    return View{pass.carver.take<std::byte>(pairs * call.gate.rows * size_of(type)), type, {pairs, call.gate.rows}};
  };
  auto* places = pass.carver.take<Place>(pairs);
  const View gate = take(Type::f32), up = take(Type::f32), hidden = call.inner ? call.inner : take(call.x.type());
  if (!pass.launches || pairs == 0) return;
  const int tile =
      lesser(lesser(tile_tokens(launch, call.x, call.gate, pairs), tile_tokens(launch, call.x, call.up, pairs)),
             tile_tokens(launch, hidden, call.down, pairs));
  const auto multiply = [&](const ConstView& x, const Matrix& weights, const View& out, Index fan_out) {
    product_omp(launch, {as_batch(x), weights, as_batch(out), places, tile, fan_out}, pass);
  };
  schedule_omp(launch, static_cast<const std::int32_t*>(call.ids.data()), pairs, call.gate.count, tile, places);
  multiply(call.x, call.gate, gate, k);
  multiply(call.x, call.up, up, k);
  add_biases(launch, call.ids, call.epilogue.gate_bias, gate);
  add_biases(launch, call.ids, call.epilogue.up_bias, up);
  swiglu_omp(alone_if_short(launch, 8 * gate.size()), gate, up, hidden, call.epilogue.glu);
  multiply(hidden, call.down, call.out.reshape({pairs, call.down.rows}), 1);
  add_biases(launch, call.ids, call.epilogue.down_bias, call.out);
}

void shift_ids_omp(const Launch& launch, const ShiftCall& call) {
  const auto* ids = static_cast<const std::int32_t*>(call.ids.data());
  auto* out = static_cast<std::int32_t*>(call.out.data());
  const Index count = call.ids.size(), first = call.first;
  const Grid grid = alone_if_short(launch, count).grid(ceil_div(count, launch.wave_width));
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(ids, out)
  for (Index i = 0; i < count; ++i) out[i] = std::int32_t(ids[i] - first);
}

void weighted_sum_omp(const Launch& launch, const WeightedSumCall& call) {
  if (launch.has_host_loops()) return weighted_sum_on_host(launch, call);
  constexpr Index kPiece = 512;  // shorter than a Segment, as each place takes k loads
  const Index k = call.y.extent(1), hidden = call.y.extent(2), pieces = ceil_div(hidden, kPiece);
  const Index addend_stride = call.addend.stride(0), out_stride = call.out.stride(0);
  const Type from = call.y.type(), to = call.out.type();
  const void *y = call.y.data(), *addend = call.addend.data();
  const auto* weights = static_cast<const float*>(call.weights.data());
  void* out = call.out.data();
  const bool aligned = rows_aligned(call.y, call.addend, call.out);
  const Grid grid = alone_if_short(launch, call.y.size()).grid(call.y.extent(0) * pieces);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(y, weights, addend, out)
  for (Index id = 0; id < lanes; ++id) {
    const Index token = wave::item(id) / pieces, begin = wave::item(id) % pieces * kPiece;
    sweep(begin, lesser(begin + kPiece, hidden), aligned, wave::lane(id), [&]<class Width>(Width width, Index c) {
      typename Width::Values sum{};
      for (Index j = token * k; j < (token + 1) * k; ++j) sum += load(width, from, y, j * hidden + c) * weights[j];
      if (addend) sum += load(width, to, addend, token * addend_stride + c);
      store(to, out, token * out_stride + c, sum);
    });
  }
}

}  // namespace ferry
