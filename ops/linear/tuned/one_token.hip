// bf16 weights times one token. A wave takes two whole rows, so there is nothing to split or to join, and the first
// loads of all waves cover much of a matrix.
#include "offload/arch/eight.hpp"
#include "ops/linear/tuned/product.hpp"

namespace ferry::tuned {
namespace {

using namespace tile;

constexpr int kThreads = 128, kWaves = kThreads / kWaveWidth, kInFlight = 8;

struct OneToken {
  const std::byte *x, *weights[2];  // of a wave's two rows
  void* out;
  Type out_type;
  Index strides[2];
  int rows, pairs, quads;
  bool gated;
  float limit;
};

__global__ __launch_bounds__(kThreads, kWaveWidth > 32 ? 2 : 4) void multiply_one_token(OneToken p) {
  const int pair = lesser(int(blockIdx.x) * kWaves + wave_index(), p.pairs - 1);
  const int first = p.gated ? pair : 2 * pair, second = p.gated ? pair : lesser(first + 1, p.rows - 1);
  const std::byte* rows[] = {p.weights[0] + first * p.strides[0], p.weights[1] + second * p.strides[1]};
  begin_kernel();
  float sums[2] = {};
#pragma unroll 1
  for (int quad = lane(); quad - lane() < p.quads; quad += kInFlight * kWaveWidth) {
    Quad weights[kInFlight][2];
#pragma unroll
    for (int i = 0; i < 2 * kInFlight; ++i)
      weights[i / 2][i % 2] = load_once(rows[i % 2] + 16 * lesser(quad + i / 2 * kWaveWidth, p.quads - 1));
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Eight x = Eight::of(load_quad(p.x + 16 * lesser(quad + i * kWaveWidth, p.quads - 1)));
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const Eight w = Eight::of(weights[i][r]);
        float dot = 0;
#pragma unroll
        for (int e = 0; e < 8; ++e) dot += w.value[e] * x.value[e];
        sums[r] += quad + i * kWaveWidth < p.quads ? dot : 0;
      }
    }
  }
  const float upper = wave_sum(sums[0]), lower = wave_sum(sums[1]);
  if (lane() > 0 || int(blockIdx.x) * kWaves + wave_index() != pair) return;
  write_activation(p.out_type, p.out, first, p.gated ? swiglu(upper, lower, p.limit) : upper);
  if (second > first) write_activation(p.out_type, p.out, second, lower);
}

}  // namespace

bool one_token(Pass& pass, const LinearCall& call) {
  const Matrix &w = call.weights, up = call.up.value_or(w);
  const Index pairs = call.up ? w.rows : ceil_div(w.rows, 2);
  if (w.type != Type::bf16 || call.groups || call.x.extent(0) * call.x.extent(1) != 1 ||
      w.columns < 4 * kInFlight * kWaveWidth || pairs < 2 * kWaves * pass.compute_units)
    return false;
  pass.launch("linear", multiply_one_token, {ceil_div(pairs, kWaves), kThreads},
              OneToken{static_cast<const std::byte*>(call.x.data()),
                       {w.values, up.values},
                       call.out.data(),
                       call.out.type(),
                       {w.row_stride, up.row_stride},
                       int(w.rows),
                       int(pairs),
                       int(w.columns / 8),
                       bool{call.up},
                       call.limit});
  return true;
}

}  // namespace ferry::tuned
