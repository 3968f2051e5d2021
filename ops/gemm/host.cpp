// `gemm` on the host. A thread takes a block of c, and copies panels of a and b to its stack, whatever their strides.
#include <cstring>

#include "ops/gemm/output.hpp"

namespace ferry {
namespace {

template <class Real>
struct Panels {
  static constexpr int kRows = 72, kColumns = 64, kDepth = 96, kTileRows = 6, kLanes = 32 / sizeof(Real);

  // Six rows by two vectors fill AVX2's registers.
  FERRY_INLINE void multiply(Index rows, Index columns, Index depth) {
    using Vector [[gnu::vector_size(32)]] = Real;
    for (Index i = 0; i < rows; i += kTileRows) {
      for (Index j = 0; j < columns; j += 2 * kLanes) {
        Vector first[kTileRows] = {}, second[kTileRows] = {}, low, high;
        for (Index p = 0; p < depth; ++p) {
          std::memcpy(&low, &right[p][j], sizeof low), std::memcpy(&high, &right[p][j + kLanes], sizeof high);
          FERRY_UNROLL for (int r = 0; r < kTileRows; ++r) first[r] += left[p][i + r] * low,
              second[r] += left[p][i + r] * high;
        }
        FERRY_UNROLL for (int r = 0; r < kTileRows; ++r) {
          std::memcpy(&low, &sums[i + r][j], sizeof low), std::memcpy(&high, &sums[i + r][j + kLanes], sizeof high);
          low += first[r], high += second[r];
          std::memcpy(&sums[i + r][j], &low, sizeof low), std::memcpy(&sums[i + r][j + kLanes], &high, sizeof high);
        }
      }
    }
  }

#ifdef __x86_64__
  __attribute__((target("avx2,fma"))) void multiply_in_avx2(Index rows, Index columns, Index depth) {
    multiply(rows, columns, depth);
  }
#endif

  void add_products(Index rows, Index columns, Index depth) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return multiply_in_avx2(rows, columns, depth);
#endif
    multiply(rows, columns, depth);
  }

  alignas(64) Real left[kDepth][kRows] = {}, right[kDepth][kColumns] = {}, sums[kRows][kColumns] = {};
};

// Of a matrix [depth, width], in the order in which it lies.
template <class T, class Row>
void copy_panel(const ConstView& from, Row* to) {
  const Index depth = from.extent(0), width = from.extent(1), down = from.stride(0), across = from.stride(1);
  const auto* values = static_cast<const T*>(from.data());
  if (across == 1) {
    for (Index p = 0; p < depth; ++p)
      for (Index j = 0; j < width; ++j) to[p][j] = real_at(values, p * down + j);
  } else {
    for (Index j = 0; j < width; ++j)
      for (Index p = 0; p < depth; ++p) to[p][j] = real_at(values, p * down + j * across);
  }
}

template <class T>
void gemm_blocks(const Launch& launch, const GemmCall& g) {
  using Real = RealOf<T>;
  using P = Panels<Real>;
  const Index m = g.c.extent(1), n = g.c.extent(2), k = g.a.extent(2);
  const Index bands = ceil_div(m, P::kRows), strips = ceil_div(n, P::kColumns), items = g.c.extent(0) * bands * strips;
  const auto out = gemms::Output<Real>::of(g);
#pragma omp parallel num_threads(launch.grid(items).threads)
  {
    P panels;
#pragma omp for schedule(static)
    for (Index item = 0; item < items; ++item) {
      const Index batch = item / strips / bands, row = item / strips % bands * P::kRows,
                  column = item % strips * P::kColumns;
      const Index rows = lesser<Index>(P::kRows, m - row), columns = lesser<Index>(P::kColumns, n - column);
      const ConstView a = g.a[batch].slice(0, row, rows).transpose(0, 1), b = g.b[batch].slice(1, column, columns);
      std::memset(panels.sums, 0, round_up(rows, P::kTileRows) * sizeof panels.sums[0]);
      for (Index first = 0; first < k; first += P::kDepth) {
        const Index depth = lesser<Index>(P::kDepth, k - first);
        copy_panel<T>(a.slice(0, first, depth), panels.left);
        copy_panel<T>(b.slice(0, first, depth), panels.right);
        panels.add_products(rows, columns, depth);
      }
      for (Index i = row; i < row + rows; ++i)
        for (Index j = column; j < column + columns; ++j)
          out.write(out.c.at(batch, i, j), out.finished(panels.sums[i - row][j - column], batch, i, j));
    }
  }
}

}  // namespace

void gemm_on_host(const Launch& launch, const GemmCall& call) {
  gemms::with_operand_type(call.a.type(), [&]<class T>(T) { gemm_blocks<T>(launch, call); });
}

}  // namespace ferry
