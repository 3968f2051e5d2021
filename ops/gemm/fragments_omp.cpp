// `gemm` for small matrices, whose time goes into latency. A wave takes a small tile of c, and reads its operands
// straight into the fragments of an Mma, with no team memory and no barrier.
#include "offload/omp/stage.hpp"
#include "ops/gemm/tile_arguments.hpp"

namespace ferry::gemms {
namespace {

// Of the epilogue it has only alpha and beta.
template <class T>
struct FragmentKernel {
  using Real = RealOf<T>;
  using Arguments = TileArguments<Real>;
  static constexpr int kRows = kWaveTileRows, kColumns = kWaveTileColumns;
  using M = team::MmaFor<T>;
  static constexpr int kRun = sizeof(typename M::Run) / sizeof(T), kParts = M::kDepth / kRun;
  using Bits [[gnu::may_alias]] = std::conditional_t<sizeof(T) == 2, std::uint16_t, T>;
  using Elements = matrix::Values<std::conditional_t<sizeof(T) == 2, std::uint16_t, T>, kRun>;

  // The lanes that share a row take its elements in turn, and so read neighbours.
  static FERRY_INLINE typename M::Run read(const team::Source& from, const std::byte* origin, int row, int rows,
                                           int depth, unsigned lane) {
    const std::byte* line = team::advance(origin, lesser(row, rows - 1), from.row_stride);
    Elements run;
    FERRY_UNROLL for (int e = 0; e < kRun; ++e) {
      const int column = e * kParts + M::run_start(lane) / kRun;
      const Bits value =
          *reinterpret_cast<const Bits*>(team::advance(line, lesser(column, depth - 1), from.column_stride));
      run.value[e] = column < depth ? value : 0;
    }
    return __builtin_bit_cast(typename M::Run, run);
  }

  static FERRY_INLINE void run(const Arguments& g, Index id) {
    if constexpr (wave::kWidth > 1) {
      const auto [matrix, split, batch, band, strip] = g.order.find(wave::item(id));
      const unsigned lane = wave::lane(id);
      const Index top = Index{band} * kRows, left = Index{strip} * kColumns, first = split * g.share;
      const int rows = int(lesser<Index>(g.m - top, kRows)), columns = int(lesser<Index>(g.n - left, kColumns));
      const std::byte *a = g.a.at(batch, top, first), *b = g.b.at(batch, left, first);
      constexpr int kDown = kRows / M::kRows, kAcross = kColumns / M::kColumns;
      typename M::Sums sums[kDown][kAcross] = {};
#pragma GCC unroll 1
      for (int depth = int(lesser(g.share, g.k - first)); depth > 0; depth -= M::kDepth) {
        typename M::Run lefts[kDown][M::kRuns], rights[kAcross];
        FERRY_UNROLL for (int i = 0; i < kDown * M::kRuns; ++i) {
          const int row = i / M::kRuns * M::kRows + M::a_row(lane, i % M::kRuns);
          lefts[i / M::kRuns][i % M::kRuns] = read(g.a, a, row, rows, depth, lane);
        }
        FERRY_UNROLL for (int j = 0; j < kAcross; ++j) rights[j] =
            read(g.b, b, j * M::kColumns + M::b_row(lane), columns, depth, lane);
        FERRY_UNROLL_ALL for (int i = 0; i < kDown * kAcross; ++i)
            M::multiply_add(sums[i / kAcross][i % kAcross], lefts[i / kAcross], rights[i % kAcross]);
        a += Index{M::kDepth} * g.a.column_stride, b += Index{M::kDepth} * g.b.column_stride;
      }

      constexpr int kOwn = kDown * kAcross * M::kSums;
      const auto each = [&](auto visit) FERRY_INLINED {
        FERRY_UNROLL_ALL for (int n = 0; n < kOwn; ++n) {
          const int i = n / M::kSums / kAcross, j = n / M::kSums % kAcross, s = n % M::kSums;
          visit(sums[i][j].value[s], i * M::kRows + M::sum_row(lane, s), j * M::kColumns + M::sum_column(lane, s));
        }
      };
      const Output<Real>& out = g.out;
      const auto finish = [&]<class Stored>(Stored* c, auto widen, auto narrow) FERRY_INLINED {
        c += out.c.at(matrix, top, left);
        const auto at = [&](int row, int column) FERRY_INLINED -> Stored& {
          return c[out.c.row * unsigned(row) + out.c.column * unsigned(column)];
        };
        each([&](auto& sum, int, int) FERRY_INLINED { sum *= out.alpha; });
        if (out.beta != 0) {
          each([&](auto& sum, int row, int column)
                   FERRY_INLINED { sum += out.beta * widen(at(lesser(row, rows - 1), lesser(column, columns - 1))); });
          wave::ballot(true);  // lanes past an edge have read what others are about to write
        }
        each([&](auto sum, int row, int column) FERRY_INLINED {
          if (row < rows && column < columns) at(row, column) = narrow(Real(sum));
        });
      };
      if (sizeof(T) > 2 || out.type == Type::f32) {
        finish(static_cast<Real*>(out.c.data), [](Real v) { return v; }, [](Real v) { return v; });
      } else if constexpr (sizeof(T) == 2) {
        finish(
            static_cast<std::uint16_t*>(out.c.data), [](std::uint16_t bits) { return mma::widen(T{}, bits, 0); },
            [](float v) { return std::uint16_t(std::is_same_v<T, f16> ? narrow_f16(v, 0) : narrow_bf16(v, 0)); });
      }
    }
  }
};

}  // namespace

void multiply_fragments(const Launch& launch, const GemmCall& g, const Plan& plan, void* partial) {
  with_operand_type(g.a.type(), [&]<class T>(T) {
    const auto arguments = TileArguments<RealOf<T>>::of(g, plan, partial);
    team::launch_waves<FragmentKernel<T>>(launch, plan.splits * arguments.order.count(), arguments);
  });
}

}  // namespace ferry::gemms
