// The portable product on GGUF's blocks, for a few tokens or for f32. `span` lanes walk along a few rows, a run each.
#include <bit>

#include "offload/omp/team.hpp"
#include "ops/common/gguf_runs.hpp"
#include "ops/linear/kernels.hpp"

namespace ferry::gguf {
namespace {

struct ProductArguments {
  const std::byte* values;
  const void* x;
  const Place* places;
  void* out;
  Index matrices, matrix_stride, rows, row_stride, x_batch, x_stride, out_batch, out_stride, tokens, tiles, bands,
      fan_out;
  int runs, span, aligned;
  Type type, x_type, out_type;
};

template <int kTokens, int kRows>
struct ProductKernel {
  using Arguments = ProductArguments;

  static FERRY_INLINE Floats inputs(const Arguments& a, Index at) {
    if (a.aligned) return load(Wide{}, a.x_type, a.x, at);
    Floats values;
    FERRY_UNROLL for (int i = 0; i < 8; ++i) values[i] = read_activation(a.x_type, a.x, at + i);
    return values;
  }

  static FERRY_INLINE void run(const Arguments& a, Index id) {
    const Index outer = wave::item(id) / a.bands, band = wave::item(id) - outer * a.bands;
    const Index batch = outer / a.tiles, tile = outer - batch * a.tiles;
    const int count = a.places ? a.places[tile].run : int(lesser<Index>(kTokens, a.tokens - tile * kTokens));
    if (count == 0) return;
    const Index group = a.places ? a.places[tile].group : batch;
    const int lane = wave::lane(id), part = lane & (a.span - 1);
    const Index first_row = (band * wave::kWidth + lane) / a.span * kRows;
    const auto token = [&](int t) FERRY_INLINED {
      return a.places ? a.places[tile + lesser(t, count - 1)].token : tile * kTokens + lesser(t, count - 1);
    };

    float sums[kTokens][kRows] = {};
    if (group < a.matrices) {
      const std::byte* rows[kRows];
      FERRY_UNROLL for (int r = 0; r < kRows; ++r) rows[r] =
          a.values + group * a.matrix_stride + lesser(first_row + r, a.rows - 1) * a.row_stride;
      Index starts[kTokens];
      FERRY_UNROLL for (int t = 0; t < kTokens; ++t) starts[t] = batch * a.x_batch + token(t) / a.fan_out * a.x_stride;
#pragma GCC unroll 1
      for (int run = part; run < a.runs; run += a.span) {
        Values weights[kRows];
        read_runs(a.type, rows, run, weights);
        FERRY_UNROLL for (int first = 0; first < kRunValues; first += 8) {
          FERRY_UNROLL for (int t = 0; t < kTokens; ++t) {
            if (t > 0 && t >= count) continue;
            const Floats x = inputs(a, starts[t] + Index{run} * kRunValues + first);
            FERRY_UNROLL_ALL for (int i = 0; i < 8 * kRows; ++i) sums[t][i % kRows] +=
                weights[i % kRows][first + i / kRows] * x[i / kRows];
          }
        }
      }
    }
    FERRY_UNROLL for (int t = 0; t < kTokens; ++t) {
      if (t >= count) continue;
      wave::sum_each(sums[t], lane, a.span);
      const Index first = batch * a.out_batch + token(t) * a.out_stride + first_row;
      FERRY_UNROLL for (int r = 0; r < kRows; ++r) {
        if (part == 0 && first_row + r < a.rows) write_activation(a.out_type, a.out, first + r, sums[t][r]);
      }
    }
  }
};

}  // namespace

void product_omp(const Launch& launch, const Product& p) {
  constexpr int kRows = 2;
  const Matrix& w = p.weights;
  const Index tokens = p.out.extent(1), runs = w.columns / kRunValues;
  const Index tiles = p.places ? tokens : ceil_div(tokens, kTileTokens);
  const auto span = int(std::bit_floor(std::uint64_t(clamp_index(runs / 2, 1, launch.wave_width))));
  const Index bands = ceil_div(w.rows, launch.wave_width / span * kRows);
  (tokens == 1 ? team::launch_waves<ProductKernel<1, kRows>>
               : team::launch_waves<ProductKernel<kTileTokens, kRows>>)(launch, p.out.extent(0) * tiles * bands,
                                                                        {w.values,
                                                                         p.x.data(),
                                                                         p.places,
                                                                         p.out.data(),
                                                                         w.count,
                                                                         w.matrix_stride,
                                                                         w.rows,
                                                                         w.row_stride,
                                                                         p.x.stride(0),
                                                                         p.x.stride(1),
                                                                         p.out.stride(0),
                                                                         p.out.stride(1),
                                                                         tokens,
                                                                         tiles,
                                                                         bands,
                                                                         p.fan_out,
                                                                         int(runs),
                                                                         span,
                                                                         rows_aligned(p.x),
                                                                         w.type,
                                                                         p.x.type(),
                                                                         p.out.type()});
}

}  // namespace ferry::gguf
