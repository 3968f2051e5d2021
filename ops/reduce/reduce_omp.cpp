#include <cmath>

#include "offload/omp/real.hpp"
#include "ops/reduce/kernels.hpp"

namespace ferry {
namespace {

// A minimum is the maximum of the negated entries.
template <class Real>
struct Reducer {
  FERRY_INLINE Real join(Real a, Real b) const { return adds() ? a + b : b > a || b != b ? b : a; }

  // The wave's result for entries `first` up to `end`. A batch of loads is in flight at once.
  FERRY_INLINE Real over(Type type, const void* x, Index first, Index end, int lane) const {
    const Real none = adds() || kind == Reduction::max_abs ? 0 : -Real(kInfinity);
    Real results[4] = {none, none, none, none};
    constexpr int kBatch = wave::kWidth > 1 ? 16 : 4;
    Index j = first + lane;
    for (; j + (kBatch - 1) * wave::kWidth < end; j += kBatch * wave::kWidth) {
      Real values[kBatch];
      FERRY_UNROLL for (int i = 0; i < kBatch; ++i) values[i] = read_real<Real>(type, x, j + i * wave::kWidth);
      FERRY_UNROLL for (int i = 0; i < kBatch; ++i) results[i % 4] = join(results[i % 4], term(values[i]));
    }
#pragma GCC unroll 1
    for (; j < end; j += wave::kWidth) results[0] = join(results[0], term(read_real<Real>(type, x, j)));
    Real result = join(join(results[0], results[1]), join(results[2], results[3]));
    for (int step = wave::kWidth / 2; step > 0; step /= 2) result = join(result, wave::shuffle(result, lane ^ step));
    return kind == Reduction::min ? -result : result;
  }

  FERRY_INLINE bool adds() const { return kind == Reduction::sum || kind == Reduction::sum_of_squares; }
  FERRY_INLINE Real term(Real value) const {
    if (kind == Reduction::sum_of_squares) return value * value;
    return kind == Reduction::min || (kind == Reduction::max_abs && value < 0) ? -value : value;
  }

  Reduction kind;
};

template <class Real>
void reduce_runs(const Launch& launch, Reduction kind, const ConstView& x_view, const View& out_view) {
  const Index columns = x_view.extent(1), stride = x_view.stride(0), parts = out_view.extent(1);
  const Index run = round_up(ceil_div(columns, parts), 16 * launch.wave_width);
  const Type type = x_view.type();
  const void* x = x_view.data();
  auto* out = static_cast<Real*>(out_view.data());
  const Grid grid = launch.grid(out_view.size());
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(x, out)
  for (Index id = 0; id < lanes; ++id) {
    const Index row = wave::item(id) / parts * stride, first = wave::item(id) % parts * run;
    const Real result =
        Reducer<Real>{kind}.over(type, x, row + first, row + lesser(first + run, columns), wave::lane(id));
    if (wave::lane(id) == 0) out[wave::item(id)] = result;
  }
}

// One wave a row. Few teams run at once, so that a row stays in the cache for its three passes.
template <class Real>
void softmax_rows(const Launch& launch, const ConstView& x_view, const View& out_view) {
  const Index columns = x_view.extent(1), x_stride = x_view.stride(0), out_stride = out_view.stride(0);
  const Type type = x_view.type();
  const void* x = x_view.data();
  void* out = out_view.data();
  const Grid grid = launch.grid(x_view.extent(0), 4);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(x, out)
  for (Index id = 0; id < lanes; ++id) {
    const Index from = wave::item(id) * x_stride, to = wave::item(id) * out_stride;
    const int lane = wave::lane(id);
    const Real largest = Reducer<Real>{Reduction::max}.over(type, x, from, from + columns, lane);
    const Real base = largest == -Real(kInfinity) ? 0 : largest;
    Real mass = 0;
#pragma GCC unroll 2
    for (Index j = lane; j < columns; j += wave::kWidth) mass += std::exp(read_real<Real>(type, x, from + j) - base);
    mass = wave::sum(mass, lane);
    const Real inverse = mass == 0 ? 0 : 1 / mass;
#pragma GCC unroll 2
    for (Index j = lane; j < columns; j += wave::kWidth)
      write_real(type, out, to + j, std::exp(read_real<Real>(type, x, from + j) - base) * inverse);
  }
}

}  // namespace

void reduce_omp(const Launch& launch, Reduction reduction, const ConstView& x, const View& out) {
  if (launch.has_host_loops()) return reduce_on_host(launch, reduction, x, out);
  (x.type() == Type::f64 ? reduce_runs<double> : reduce_runs<float>)(launch, reduction, x, out);
}

void softmax_omp(const Launch& launch, const ConstView& x, const View& out) {
  if (launch.has_host_loops()) return softmax_on_host(launch, x, out);
  (x.type() == Type::f64 ? softmax_rows<double> : softmax_rows<float>)(launch, x, out);
}

}  // namespace ferry
