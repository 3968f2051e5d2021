// A short matrix in f32, such as a router, times bf16 tokens. No matrix instruction keeps all its bits, so each thread
// multiplies its own columns of a tile.
#include "offload/alignment.hpp"
#include "offload/arch/eight.hpp"
#include "offload/hip/pass.hpp"
#include "ops/linear/kernels.hpp"

namespace ferry::tuned {
namespace {

using namespace tile;

constexpr int kThreads = 256, kWaves = kThreads / kWaveWidth, kRows = 4, kTokens = 4;
using WaveSums = float[kTokens * kRows][kWaves];

struct F32Rows {
  const std::byte *x, *weights;
  void* out;
  Type out_type;
  Index x_stride, row_stride, out_stride;  // the first two in bytes
  int tokens, rows, runs;                  // a run has 8 columns
};

// Tokens and rows past the end repeat the last, and are not stored.
__global__ __launch_bounds__(kThreads) void multiply_f32_rows(F32Rows p) {
  const Word across = (p.rows + kRows - 1) / kRows;
  const int first_token = int(blockIdx.x / across) * kTokens, first_row = int(blockIdx.x % across) * kRows;
  begin_kernel();
  float sums[kTokens * kRows] = {};
#pragma unroll 1
  for (int run = int(threadIdx.x); run < p.runs; run += kThreads) {
    Quad weights[kRows][2];
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i)
      weights[i / 2][i % 2] =
          load_quad(p.weights + lesser(first_row + i / 2, p.rows - 1) * p.row_stride + 32 * run + i % 2 * 16);
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const Eight x = Eight::of(load_quad(p.x + lesser(first_token + t, p.tokens - 1) * p.x_stride + 16 * run));
#pragma unroll
      for (int i = 0; i < 8 * kRows; ++i)
        sums[t * kRows + i / 8] += x.value[i % 8] * float_of(weights[i / 8][i % 8 / 4].word[i % 4]);
    }
  }
  WaveSums& shared = dynamic_shared<WaveSums>();
#pragma unroll
  for (int i = 0; i < kTokens * kRows; ++i)
    if (const float sum = wave_sum(sums[i]); lane() == 0) shared[i][wave_index()] = sum;
  barrier();
  const int token = first_token + int(threadIdx.x) / kRows, row = first_row + int(threadIdx.x) % kRows;
  if (threadIdx.x >= kTokens * kRows || token >= p.tokens || row >= p.rows) return;
  float sum = 0;
#pragma unroll
  for (const float part : shared[threadIdx.x]) sum += part;
  write_activation(p.out_type, p.out, token * p.out_stride + row, sum);
}

}  // namespace

Decline f32_rows(Pass& pass, const LinearCall& call) {
  const Matrix& w = call.weights;
  if (call.x.type() != Type::bf16) return "x must be bf16";
  if (w.count != 1 || call.groups || call.up || w.rows > 512) return "f32 weights must be one matrix of up to 512 rows";
  if (!rows_aligned(call.x) || !w.aligned || w.columns % 8 != 0)
    return "the rows of x and of the weights must start and end on 16-byte boundaries";
  if (call.x.extent(1) >= 1 << 24 || w.columns >= 1 << 23) return "there must be under 2^24 tokens and 2^23 columns";
  const Index tokens = call.x.extent(1);
  return pass.launch(
      "linear", multiply_f32_rows, {ceil_div(tokens, kTokens) * ceil_div(w.rows, kRows), kThreads, sizeof(WaveSums)},
      F32Rows{static_cast<const std::byte*>(call.x.data()), w.values, call.out.data(), call.out.type(),
              2 * call.x.stride(1), w.row_stride, call.out.stride(1), int(tokens), int(w.rows), int(w.columns / 8)});
}

}  // namespace ferry::tuned
