#include <cmath>

#include "ops/norm/kernels.hpp"
#include "ops/norm/moments.hpp"

namespace ferry {
namespace {

// One wave a row: the sum needs no barrier and its order is fixed. Few teams run at once, so that a row is still in
// the cache when it is read for the second time.
template <class T, class Residual, bool kAdd>
void rms_norm_rows(const Launch& launch, const ConstView& x_view, const View& residual_view, const ConstView& gain_view,
                   float eps, const View& out_view) {
  const Index hidden = x_view.extent(1), x_stride = x_view.stride(0), out_stride = out_view.stride(0);
  const Index residual_stride = residual_view.stride(0);
  const auto *x = static_cast<const T*>(x_view.data()), *gain = static_cast<const T*>(gain_view.data());
  auto* residual = static_cast<Residual*>(residual_view.data());
  auto* out = static_cast<T*>(out_view.data());
  const bool aligned = rows_aligned(x_view, residual_view, gain_view, out_view);
  const Grid grid = launch.grid(hidden > 0 ? x_view.extent(0) : 0, 1);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(x, residual, gain, out)                   \
    FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    const int lane = wave::lane(id);
    const T* in = x + wave::item(id) * x_stride;
    Residual* stream = residual + wave::item(id) * residual_stride;
    T* normed = out + wave::item(id) * out_stride;
    float squares = 0;
    sweep_ahead(
        hidden, aligned, lane,
        [&](auto width, Index j) { return kAdd ? load(width, stream + j) + load(width, in + j) : load(width, in + j); },
        [&](auto, Index j, auto values) {
          if (kAdd) values = store(stream + j, values);
          squares += total(values * values);
        });
    squares = wave::sum(squares, lane);
    float scale = 1 / std::sqrt(squares / float(hidden) + eps);
    if (squares == kInfinity) {
      squares = 0;
      sweep(0, hidden, aligned, lane, [&](auto width, Index j) {
        const auto values = (kAdd ? load(width, stream + j) : load(width, in + j)) * kShrink;
        squares += total(values * values);
      });
      scale = kShrink * inverse_deviation(wave::sum(squares, lane) / float(hidden), eps, kShrink);
    }
    sweep_ahead(
        hidden, aligned, lane,
        [&](auto width, Index j) {
          return (kAdd ? load(width, stream + j) : load(width, in + j)) * scale * load(width, gain + j);
        },
        [&](auto, Index j, auto values) { store(normed + j, values); });
  }
}

}  // namespace

void rms_norm_omp(const Launch& launch, const ConstView& x, const View& residual, const ConstView& gain, float eps,
                  const View& out) {
  if (launch.has_host_loops()) return norm_on_host(launch, x, residual, gain, {}, eps, out);
  with_activation_type(x.type(), [&]<class T>(T) {
    if (!residual) return rms_norm_rows<T, T, false>(launch, x, residual, gain, eps, out);
    if (residual.type() == x.type()) return rms_norm_rows<T, T, true>(launch, x, residual, gain, eps, out);
    rms_norm_rows<T, float, true>(launch, x, residual, gain, eps, out);
  });
}

void layer_norm_omp(const Launch& launch, const ConstView& x_view, const ConstView& gain_view,
                    const ConstView& bias_view, float eps, const View& out_view) {
  if (launch.has_host_loops()) return norm_on_host(launch, x_view, {}, gain_view, bias_view, eps, out_view);
  const Index hidden = x_view.extent(1), x_stride = x_view.stride(0), out_stride = out_view.stride(0);
  const Type type = x_view.type();
  const void *x = x_view.data(), *gain = gain_view.data(), *bias = bias_view.data();
  void* out = out_view.data();
  const bool aligned = rows_aligned(x_view, gain_view, bias_view, out_view);
  const Grid grid = launch.grid(hidden > 0 ? x_view.extent(0) : 0);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(x, gain, bias, out)
  for (Index id = 0; id < lanes; ++id) {
    const Index row = wave::item(id);
    const int lane = wave::lane(id);
    const Moments moments = row_moments(type, x, row * x_stride, hidden, eps, aligned, lane);
    sweep(0, hidden, aligned, lane, [&](auto width, Index j) {
      store(type, out, row * out_stride + j, moments.normalize(width, type, x, row * x_stride, gain, bias, j));
    });
  }
}

}  // namespace ferry
