#include <cmath>

#include "offload/omp/wave.hpp"
#include "ops/common/shrink.hpp"
#include "ops/norm/kernels.hpp"

namespace ferry {

// One wave a row. Each lane reads back only what it stored itself.
void norm_f64_omp(const Launch& launch, const ConstView& x_view, const View& residual_view, const ConstView& gain_view,
                  const ConstView& bias_view, double eps, const View& out_view) {
  if (launch.has_host_loops()) return norm_on_host(launch, x_view, residual_view, gain_view, bias_view, eps, out_view);
  const Index hidden = x_view.extent(1), x_stride = x_view.stride(0), out_stride = out_view.stride(0);
  const Index residual_stride = residual_view.stride(0);
  const auto *x = static_cast<const double*>(x_view.data()), *gain = static_cast<const double*>(gain_view.data());
  const auto* bias = static_cast<const double*>(bias_view.data());
  auto *residual = static_cast<double*>(residual_view.data()), *out = static_cast<double*>(out_view.data());
  const Grid grid = launch.grid(hidden > 0 ? x_view.extent(0) : 0);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(x, residual, gain, bias, out)
  for (Index id = 0; id < lanes; ++id) {
    const Index row = wave::item(id);
    const int lane = wave::lane(id);
    const double* in = x + row * x_stride;
    if (residual) {
      for (Index j = lane; j < hidden; j += wave::kWidth) residual[row * residual_stride + j] += in[j];
      in = residual + row * residual_stride;
    }
    double shrink = 1, mean = 0, variance = 0;
    for (;; shrink = kShrinkF64) {
      double sum = 0, squares = 0;
      for (Index j = lane; bias && j < hidden; j += wave::kWidth) sum += in[j] * shrink;
      mean = wave::sum(sum, lane) / double(hidden);
      for (Index j = lane; j < hidden; j += wave::kWidth) squares += (in[j] * shrink - mean) * (in[j] * shrink - mean);
      variance = wave::sum(squares, lane) / double(hidden);
      if (variance < kInfinity || shrink < 1) break;
    }
    const double scale = inverse_deviation(variance, eps, shrink);
    for (Index j = lane; j < hidden; j += wave::kWidth)
      out[row * out_stride + j] = (in[j] * shrink - mean) * scale * gain[j] + (bias ? bias[j] : 0);
  }
}

}  // namespace ferry
