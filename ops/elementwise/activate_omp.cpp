#include "offload/omp/real.hpp"
#include "ops/common/activation.hpp"
#include "ops/elementwise/kernels.hpp"

namespace ferry {
namespace {

// A surrogate's rows may be far shorter than a wave, so a wave takes a run of the elements of all rows.
template <class Real>
void activate_runs(const Launch& launch, const ConstView& x_view, const ConstView& bias_view, Activation activation,
                   const View& out_view) {
  constexpr Index kRun = 512;
  const Index size = x_view.size(), width = x_view.extent(1), x_stride = x_view.stride(0),
              out_stride = out_view.stride(0);
  if (size == 0) return;
  const Index rows_a_step = launch.wave_width / width, columns_a_step = launch.wave_width % width;
  const Type type = x_view.type();
  const void *x = x_view.data(), *bias = bias_view.data();
  void* out = out_view.data();
  const Grid grid = launch.grid(ceil_div(size, kRun));
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(x, bias, out)
  for (Index id = 0; id < lanes; ++id) {
    const Index first = wave::item(id) * kRun + wave::lane(id), end = lesser((wave::item(id) + 1) * kRun, size);
    Index row = first / width, column = first - row * width;
#pragma GCC unroll 1
    for (Index i = first; i < end; i += wave::kWidth) {
      const Real v =
          read_real<Real>(type, x, row * x_stride + column) + (bias ? read_real<Real>(type, bias, column) : 0);
      write_real(type, out, row * out_stride + column, activated(activation, v));
      row += rows_a_step, column += columns_a_step;
      if (column >= width) ++row, column -= width;
    }
  }
}

}  // namespace

void bias_activate_omp(const Launch& launch, const ConstView& x, const ConstView& bias, Activation activation,
                       const View& out) {
  if (launch.has_host_loops()) return bias_activate_on_host(launch, x, bias, activation, out);
  (x.type() == Type::f64 ? activate_runs<double> : activate_runs<float>)(launch, x, bias, activation, out);
}

}  // namespace ferry
