#include <cmath>

#include "offload/omp/team.hpp"
#include "ops/norm/kernels.hpp"
#include "ops/norm/moments.hpp"

namespace ferry {
namespace {

// A team holds a long row in its registers.
template <class T, class Residual, bool kAdd>
struct HeldRow {
  static constexpr int kThreads = 256, kRegisters = 128, kStep = 8 * kThreads, kPieces = 4;
  struct Arguments {
    const T *x, *gain;
    Residual* residual;
    T* out;
    Index x_stride, residual_stride, out_stride;
    int hidden;
    float eps;
  };
  struct Memory {
    float sums[kThreads / wave::kWidth];
  };

  static FERRY_INLINE void run(const Arguments& a, Memory& memory, Index row, unsigned thread) {
    const T* in = a.x + row * a.x_stride;
    Residual* stream = a.residual + row * a.residual_stride;
    const int first = 8 * int(thread);
    const auto inside = [&](int i) FERRY_INLINED { return first + i * kStep < a.hidden; };
    Floats values[kPieces];
    FERRY_UNROLL for (int i = 0; i < kPieces; ++i) {
      const int j = inside(i) ? first + i * kStep : first;
      values[i] = kAdd ? load(Wide{}, stream + j) + load(Wide{}, in + j) : load(Wide{}, in + j);
    }
    FERRY_UNROLL for (int i = 0; i < kPieces; ++i) {
      if (kAdd && inside(i)) values[i] = store(stream + first + i * kStep, values[i]);
    }
    const auto mean_square = [&](float factor) FERRY_INLINED {
      float squares = 0;
      FERRY_UNROLL for (int i = 0; i < kPieces; ++i) squares +=
          inside(i) ? total((values[i] * factor) * (values[i] * factor)) : 0;
      return team::sum(wave::sum(squares, int(thread % wave::kWidth)), memory.sums, thread) / float(a.hidden);
    };
    const float mean = mean_square(1);
    const float scale = mean == kInfinity ? kShrink * inverse_deviation(mean_square(kShrink), a.eps, kShrink)
                                          : 1 / std::sqrt(mean + a.eps);
    FERRY_UNROLL for (int i = 0; i < kPieces; ++i) values[i] =
        values[i] * scale * load(Wide{}, a.gain + (inside(i) ? first + i * kStep : first));
    FERRY_UNROLL for (int i = 0; i < kPieces; ++i) {
      if (inside(i)) store(a.out + row * a.out_stride + first + i * kStep, values[i]);
    }
  }
};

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
  using Held = HeldRow<T, Residual, kAdd>;
  if (launch.has_teams() && aligned && hidden % 8 == 0 && hidden >= Held::kStep &&
      hidden <= Held::kPieces * Held::kStep && x_view.size() > 0)
    return team::launch<Held>(launch, x_view.extent(0),
                              {x, gain, residual, out, x_stride, residual_stride, out_stride, int(hidden), eps});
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
