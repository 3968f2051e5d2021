// Copies of x for the products that cannot read it as it is.
//
// In FP8 a row has one scale, so no main loop has to apply it. Reordering is for warpgroups: their instruction gives
// each quarter every fourth word of x, while MXFP4 gives it 32 neighbouring columns of each 128.
#include "ops/linear/tuned/product.hpp"

namespace ferry::tuned {
namespace {

using namespace tile;

constexpr int kThreads = 128, kWaves = kThreads / kWaveWidth;

struct Prepare {
  const std::byte* x;
  Index stride;
  int columns;
  bool reorder;
  Word* copy;
  float* scales;
};

FERRY_DEVICE float value_of(const Word* words, int i) {
  return float_of(i % 2 ? words[i / 2] & 0xFFFF0000 : words[i / 2] << 16);
}

// As bits, among which infinity and NaN are the largest.
[[maybe_unused]] FERRY_DEVICE Word largest_magnitude(const std::byte* row, int columns) {
  Word largest = 0;
#pragma unroll 4
  for (int column = 8 * int(threadIdx.x); column < columns; column += 8 * kThreads) {
    const Quad values = load_quad(row + 2 * column);
#pragma unroll
    for (int i = 0; i < 8; ++i) largest = greater(largest, bits_of(value_of(values.word, i)) & 0x7FFFFFFF);
  }
  auto& waves = dynamic_shared<Word[kWaves]>();
  largest = wave_max(largest);
  if (lane() == 0) waves[wave_index()] = largest;
  barrier();
#pragma unroll
  for (int wave = 0; wave < kWaves; ++wave) largest = greater(largest, waves[wave]);
  return largest;
}

// One workgroup a row. A thread makes 16 bytes at a time, from four runs of kRun columns.
template <bool kFp8>
__global__ __launch_bounds__(kThreads) void prepare_rows(Prepare p) {
  if constexpr (!kFp8 || kTarget.fp8_products) {
    constexpr int kRun = kFp8 ? 4 : 2, kQuadsIn128 = 32 / kRun;
    begin_kernel();
    const std::byte* row = p.x + blockIdx.x * p.stride;
    float inverse = 0;
    if constexpr (kFp8) {
      const Word largest = largest_magnitude(row, p.columns);
      const float scale = greater(float_of(largest) / kFp8Max, 0x1p-126f);
      inverse = 1 / scale;
      if (threadIdx.x == 0) p.scales[blockIdx.x] = largest < kInfinityBits ? scale : float_of(kNanBits);
    }
    const int quads = p.columns / (4 * kRun);
#pragma unroll 2
    for (int i = int(threadIdx.x); i < quads; i += kThreads) {
      const int first = p.reorder ? i / kQuadsIn128 * 128 + i % kQuadsIn128 * kRun : 4 * kRun * i;
      Quad result;
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        const std::byte* run = row + 2 * (first + w * (p.reorder ? 32 : kRun));
        if constexpr (kFp8) {
          const Dual values = *reinterpret_cast<const Dual*>(run);
          const auto scaled = [&](int j) { return value_of(values.word, j) * inverse; };
          result.word[w] = pack_fp8(scaled(0), scaled(1), scaled(2), scaled(3));
        } else {
          result.word[w] = *reinterpret_cast<const Word*>(run);
        }
      }
      reinterpret_cast<Quad*>(p.copy)[Index{blockIdx.x} * quads + i] = result;
    }
  }
}

}  // namespace

void prepare(Pass& pass, Product& p, bool fp8, bool reorder) {
  const Index row_bytes = p.first.columns * (fp8 ? 1 : 2);
  Word* copy = pass.carver.take<Word>(p.x_rows * row_bytes / 4);
  float* scales = fp8 ? pass.carver.take<float>(p.x_rows) : nullptr;
  pass.launch("prepare_rows", fp8 ? prepare_rows<true> : prepare_rows<false>,
              {p.x_rows, kThreads, sizeof(Word[kWaves])},
              Prepare{p.x, p.x_stride, int(p.first.columns), reorder, copy, scales});
  p.x = reinterpret_cast<const std::byte*>(copy);
  p.x_scales = scales;
  p.x_stride = row_bytes;
  p.x_is_fp8 = fp8, p.reordered = reorder;
  p.settled = true;
}

}  // namespace ferry::tuned
