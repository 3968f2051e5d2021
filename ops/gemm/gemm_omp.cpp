// A wave takes a tile of c, eight lanes to a row. Each lane sums its own entries, so no sum is split.
#include "offload/omp/real.hpp"
#include "ops/gemm/kernels.hpp"

namespace ferry {
namespace {

template <class T>
void gemm_tiles(const Launch& launch, const GemmCall& call) {
  using Real = RealOf<T>;
  constexpr int kOwnRows = 32 / sizeof(Real), kOwnColumns = 4;
  const Index m = call.c.extent(1), n = call.c.extent(2), k = call.a.extent(2);
  const Index a_batch = call.a.stride(0), a_row = call.a.stride(1), a_step = call.a.stride(2);
  const Index b_batch = call.b.stride(0), b_step = call.b.stride(1), b_column = call.b.stride(2);
  const Index c_batch = call.c.stride(0), c_row = call.c.stride(1), c_column = call.c.stride(2);
  const auto *a = static_cast<const T*>(call.a.data()), *b = static_cast<const T*>(call.b.data());
  void* c = call.c.data();
  const Type type = call.c.type();
  const auto alpha = Real(call.alpha), beta = Real(call.beta);
  const int across = lesser(launch.wave_width, 8), down = launch.wave_width / across;
  const Index bands = ceil_div(m, down * kOwnRows), strips = ceil_div(n, across * kOwnColumns);
  const Grid grid = launch.grid(call.c.extent(0) * bands * strips);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(a, b, c) FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    const Index rest = wave::item(id) / strips, batch = rest / bands;
    const Index row = (rest - batch * bands) * down * kOwnRows + wave::lane(id) / across;
    const Index column = (wave::item(id) - rest * strips) * across * kOwnColumns + wave::lane(id) % across;
    // Past an edge, lanes repeat the last row or column and store nothing.
    Index lefts[kOwnRows], rights[kOwnColumns];
    FERRY_UNROLL for (int i = 0; i < kOwnRows; ++i) lefts[i] = batch * a_batch + lesser(row + i * down, m - 1) * a_row;
    FERRY_UNROLL for (int j = 0; j < kOwnColumns; ++j) rights[j] =
        batch * b_batch + lesser(column + j * across, n - 1) * b_column;
    Real sums[kOwnRows][kOwnColumns] = {};
#pragma GCC unroll 2
    for (Index p = 0; p < k; ++p) {
      Real right[kOwnColumns];
      FERRY_UNROLL for (int j = 0; j < kOwnColumns; ++j) right[j] = real_at(b + p * b_step, rights[j]);
      FERRY_UNROLL for (int i = 0; i < kOwnRows; ++i) {
        const Real left = real_at(a + p * a_step, lefts[i]);
        FERRY_UNROLL for (int j = 0; j < kOwnColumns; ++j) sums[i][j] += left * right[j];
      }
    }
    FERRY_UNROLL for (int i = 0; i < kOwnRows; ++i) {
      FERRY_UNROLL for (int j = 0; j < kOwnColumns; ++j) {
        if (row + i * down >= m || column + j * across >= n) continue;
        const Index at = batch * c_batch + (row + i * down) * c_row + (column + j * across) * c_column;
        write_real(type, c, at, alpha * sums[i][j] + (beta == 0 ? 0 : beta * read_real<Real>(type, c, at)));
      }
    }
  }
}

}  // namespace

void gemm_omp(const Launch& launch, const GemmCall& call) {
  with_stored_type(call.a.type(), [&]<class T>(T) { gemm_tiles<T>(launch, call); });
}

}  // namespace ferry
