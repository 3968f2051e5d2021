// The portable matrix product behind linear, batched_linear, grouped_linear and experts: the choice of a
// kernel, and the one for a few tokens or for operands that the matrix units do not take.
//
// A run of `span` lanes walks along kRows rows of weights and applies them to a tile of up to kTileTokens tokens, so
// each decoded weight serves every token of the tile. A short span gives a wave more rows, which share its loads of
// x; a long one makes more waves out of a small matrix. A host with vector instructions runs host.hpp
// instead.
#include <atomic>

#include "ops/gemm/kernels.hpp"
#include "ops/linear/host.hpp"
#include "ops/linear/kernels.hpp"
#include "ops/linear/operands.hpp"

namespace ferry {
namespace {

constexpr int kRows = 4;

// This lane's sums for the first kUsed tokens, over columns first, first + step, ... below `end`. The next weights are
// in flight while these are used.
template <int kUsed, class Format, class T>
FERRY_INLINE void multiply_wide(const Operands<Format, T, kTileTokens, kRows>& in, Index first, Index end, Index step,
                                float (&sums)[kTileTokens][kRows]) {
  if (first >= end) return;
  Dot<Wide> dots[kUsed][kRows];
  typename Format::Raw raw[kRows], next[kRows];
  in.fetch(first, next);
#pragma GCC unroll 1
  for (Index j = first; j < end; j += step) {
    FERRY_UNROLL for (int r = 0; r < kRows; ++r) raw[r] = next[r];
    if (j + step < end) in.fetch(j + step, next);
    in.multiply(j, raw, dots);
  }
  FERRY_UNROLL for (int i = 0; i < kUsed * kRows; ++i) sums[i / kRows][i % kRows] = dots[i / kRows][i % kRows].value();
}

// The shortest span that still reads 128 bytes of a row at once and leaves the device enough waves.
int choose_span(const Launch& launch, Index tiles, Index rows, Index loads_in_a_row) {
  int span = lesser(launch.wave_width, 8);
  while (span < launch.wave_width && span < loads_in_a_row &&
         tiles * rows * span / (kRows * launch.wave_width) < 4 * launch.waves_to_fill())
    span *= 2;
  return span;
}

template <class Format, class T>
void product(const Launch& launch, const ConstView& x_view, const Matrix& matrix, const View& out_view,
             const Place* places, Index fan_out) {
  FERRY_UNPACK_MATRIX(Format, matrix, x_view);
  const Index tokens = out_view.extent(1), groups = matrix.count;
  const Index x_batch = x_view.stride(0), x_stride = x_view.stride(1);
  const Index out_batch = out_view.stride(0), out_stride = out_view.stride(1);
  const Type out_type = out_view.type();
  const auto* x = static_cast<const T*>(x_view.data());
  void* out = out_view.data();

  const Index batches = out_view.extent(0), tiles = places ? tokens : ceil_div(tokens, kTileTokens);
  const int span = choose_span(launch, batches * tiles, rows, columns / Format::kValues);
  const Index bands = ceil_div(rows, launch.wave_width / span * kRows);
  const Grid grid = launch.grid(batches * tiles * bands);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(x, values, scales, out, places)           \
    FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    // Neighbouring waves share what the cache can keep: x if each tile has its own matrix, else the weights.
    const Index item = wave::item(id), inner = places ? bands : tiles, outer = item / inner;
    const Index batch = places ? 0 : outer / bands;
    const Index tile = places ? outer : item - outer * inner,
                band = places ? item - outer * inner : outer - batch * bands;
    const int count = places ? places[tile].run : int(lesser<Index>(kTileTokens, tokens - tile * kTileTokens));
    if (count == 0) continue;
    const Index group = places ? places[tile].group : batch;

    // Past the end of the tile, lanes repeat its last token and store nothing.
    const int lane = wave::lane(id), part = lane & (span - 1);
    const Index first_row = (band * wave::kWidth + lane) / span * kRows;
    const auto token = [&](int t) {
      const int last = lesser(t, count - 1);
      return places ? places[tile + last].token : tile * kTileTokens + last;
    };
    float sums[kTileTokens][kRows] = {};
    if (group < groups) {
      Operands<Format, T, kTileTokens, kRows> in{values + group * matrix_stride,
                                                 row_stride,
                                                 scales + group * scale_matrix_stride,
                                                 scale_row_stride,
                                                 block_rows,
                                                 block_shift,
                                                 first_row,
                                                 rows};
      FERRY_UNROLL for (int t = 0; t < kTileTokens; ++t) in.x[t] = x + batch * x_batch + token(t) / fan_out * x_stride;
      const Index first = part * Format::kValues, step = span * Format::kValues;
      if (count == 1) {
        multiply_wide<1>(in, first, wide_columns, step, sums);
      } else if (count == 2) {
        multiply_wide<2>(in, first, wide_columns, step, sums);
      } else {
        multiply_wide<kTileTokens>(in, first, wide_columns, step, sums);
      }
      in.multiply_singly(wide_columns + part, columns, span, sums);
    }
    FERRY_UNROLL for (int t = 0; t < kTileTokens; ++t) {
      if (t >= count) continue;
      wave::sum_each(sums[t], lane, span);
      const Index first = batch * out_batch + token(t) * out_stride + first_row;
      FERRY_UNROLL for (int r = 0; r < kRows; ++r) {
        if (part == 0 && first_row + r < rows) write_activation(out_type, out, first + r, sums[t][r] * unit);
      }
    }
  }
}

// Threads take items as they come free, since tiles differ in size. No bit of the result depends on who runs an item.
void share_among_threads(const Launch& launch, const host::Product& work) {
  const Index end = work.end();
  std::atomic<Index> next = 0;
#pragma omp parallel num_threads(launch.grid(end).threads)
  for (Index item = next; item < end;) {
    if (!next.compare_exchange_weak(item, work.after(item))) continue;
    work.run(item);
    item = next;
  }
}

}  // namespace

int tile_tokens(const Launch& launch, const ConstView& x, const Matrix& weights, Index tokens) {
  if (launch.has_host_loops()) return host::kTileTokens;
  return greater(panels::tile_tokens(launch, x, weights, tokens, true), kTileTokens);
}

void product_omp(const Launch& launch, const Product& p, Pass& pass) {
  const Matrix& w = p.weights;
  const Index tokens = p.out.extent(1), size = size_of(w.type);
  const bool on_teams =
      launch.has_teams() && tokens > kTileTokens && w.type == p.x.type() && size_of(p.out.type()) >= size;
  if (!p.places && (on_teams || (launch.has_host_loops() && tokens >= 16 && size > 1))) {
    return gemm_omp(launch, {1, p.x, columns_of(w), 0, p.out}, pass);
  }
  if (const int tile = p.places ? p.tile : panels::tile_tokens(launch, p.x, w, tokens, false);
      launch.has_teams() && tile > kTileTokens)
    return panels::multiply(launch, p, tile, pass);
  if (!pass.launches) return;
  if (launch.has_host_loops()) {
    const bool may_round = pass.activations == Activations::int8 || pass.activations == Activations::automatic;
    const host::Product work{
        *host::instruction_set(launch.isa), p.x, w, p.out, p.places, p.fan_out, launch.compute_units, may_round};
    pass.int8_activations |= work.rounds();
    return share_among_threads(launch, work);
  }
  if (is_gguf(w.type)) return gguf::product_omp(launch, p);
  if (!p.places && tokens == 1) return matvec_omp(launch, p.x, w, p.out);
  with_operand_types(w.type, p.x.type(), [&]<class Format, class T>(Format, T) {
    product<Format, T>(launch, p.x, w, p.out, p.places, p.fan_out);
  });
}

}  // namespace ferry
