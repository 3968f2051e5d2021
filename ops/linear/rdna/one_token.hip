// Weights of any format times tokens that each have a matrix to themselves, by dot products. A matrix instruction would
// cost a Radeon 16 tokens' work, and more time than reading quantised weights. A wave takes four whole rows.
#include "offload/arch/eight.hpp"
#include "ops/linear/tuned/product.hpp"

namespace ferry::tuned {
namespace {

using namespace tile;

constexpr int kThreads = 128, kWaves = kThreads / kWaveWidth, kRows = 4, kInFlight = 2;

struct Dots : Product {
  int row_blocks, quads;
  int scale_shift[2];  // from a Quad to its scale
};

// `widen` gives the i-th 8 weights of a Quad, and `scaled` what their dot product is worth.
struct Bf16Rows {
  static constexpr int kEights = 1;
  static FERRY_DEVICE Word load_scale(const std::byte*, Word) { return 0; }
  static FERRY_DEVICE Eight widen(const Quad& pairs, int) { return Eight::of(pairs); }
  static FERRY_DEVICE float scaled(float dot, Word) { return dot; }
};

struct Fp8Rows {
  static constexpr int kEights = 2;
  static FERRY_DEVICE Word load_scale(const std::byte* row, Word at) {
    return *reinterpret_cast<const Word*>(row + 4 * at);
  }
  static FERRY_DEVICE Eight widen(const Quad& bytes, int i) {
    const Four halves[] = {ocp_to_f32(bytes.word[2 * i]), ocp_to_f32(bytes.word[2 * i + 1])};
    return __builtin_bit_cast(Eight, halves);
  }
  static FERRY_DEVICE float scaled(float dot, Word scale) { return dot * kOcpFactor * float_of(scale); }
};

// A code's bits are those of an f16 that is 2^14 times too small. Codes that are 16 bits apart make a pair of them.
struct Fp4Rows {
  static constexpr int kEights = 4;
  static FERRY_DEVICE Word load_scale(const std::byte* row, Word at) { return load_byte(row + at); }
  static FERRY_DEVICE Eight widen(const Quad& codes, int i) {
    Eight eight;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const Word pair = amdgcn::pk_ashrrev_i16(codes.word[i] << (12 - 4 * j), 3) & 0x8E008E00;
      eight.value[j] = low_f16(pair), eight.value[4 + j] = high_f16(pair);
    }
    return eight;
  }
  static FERRY_DEVICE float scaled(float dot, Word scale) { return dot * 0x1p14f * from_e8m0(scale); }
};

// Rows 2 i and 2 i + 1 of a wave are neighbours, or if gated, the same row of both matrices.
FERRY_DEVICE int row_of(const Dots& p, int block, int r) {
  return p.gated ? kRows / 2 * block + r / 2 : kRows * block + r;
}

// Rows past the last repeat it, and so does a lane past their end.
template <class Format>
FERRY_DEVICE void multiply_rows(const Dots& p, Index group, int block, const std::byte* x, float (&sums)[kRows]) {
  const std::byte *values[kRows], *scales[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const Matrix& matrix = r % 2 ? p.second : p.first;
    const Word row = lesser(row_of(p, block, r), int(matrix.rows) - 1);
    const Word scale_row = Format::kEights == 2 ? uniform(int(row / Word(matrix.block.rows))) : row;
    values[r] = matrix.values + group * matrix.matrix_stride + row * matrix.row_stride;
    scales[r] = matrix.scales + group * matrix.scale_matrix_stride + scale_row * matrix.scale_row_stride;
  }
#pragma unroll 1
  for (int first = 0; first < p.quads; first += kInFlight * kWaveWidth) {
    Quad weights[kInFlight][kRows], inputs[kInFlight][Format::kEights];
    Word factors[kInFlight][kRows];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Word quad = lesser(first + i * kWaveWidth + lane(), p.quads - 1);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        weights[i][r] = load_once(values[r] + 16 * quad);
        factors[i][r] = Format::load_scale(scales[r], Format::kEights == 2 ? quad >> p.scale_shift[r % 2] : quad);
      }
#pragma unroll
      for (int e = 0; e < Format::kEights; ++e) inputs[i][e] = load_quad(x + 16 * Format::kEights * quad + 16 * e);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      float dots[kRows] = {};
#pragma unroll
      for (int j = 0; j < Format::kEights * kRows; ++j) {
        const Eight own = Eight::of(inputs[i][j / kRows]), row = Format::widen(weights[i][j % kRows], j / kRows);
#pragma unroll
        for (int e = 0; e < 8; ++e) dots[j % kRows] += row.value[e] * own.value[e];
      }
      // A mask, or the compiler would move this step's loads under the condition.
      const Word inside = -Word{first + i * kWaveWidth + lane() < p.quads};
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r] += float_of(bits_of(Format::scaled(dots[r], factors[i][r])) & inside);
    }
  }
}

template <class Format>
__global__ __launch_bounds__(kThreads) void dot_rows(Dots p) {
  const Word item = blockIdx.x * kWaves + wave_index(), tile = uniform(int(item / Word(p.row_blocks)));
  if (tile >= Word(p.tiles.most)) return;
  const int block = int(item - tile * p.row_blocks), token = p.tiles.groups ? int(tile) : 0;
  const Index group = p.tiles.groups ? uniform(p.tiles.groups[tile]) : int(tile);
  float sums[kRows] = {};
  if (Word(group) < Word(p.first.count))
    multiply_rows<Format>(p, group, block, p.x + group * p.x_batch_stride + uniform(token / p.fan_out) * p.x_stride,
                          sums);
#pragma unroll
  for (float& sum : sums) sum = wave_sum(sum);
  const float lower = lane() < 2 ? sums[0] : sums[2], upper = lane() < 2 ? sums[1] : sums[3];
  const int row = row_of(p, block, lane());
  if (lane() < kRows && row < p.first.rows && !(p.gated && lane() % 2))
    write_activation(p.out_type, p.out, group * p.out_batch_stride + token * p.out_stride + row,
                     p.gated      ? swiglu(lower, upper, p.limit)
                     : lane() % 2 ? upper
                                  : lower);
}

}  // namespace

bool one_token(Pass& pass, const Product& product) {
  const Matrix& w = product.first;
  Dots p{product};
  p.quads = int(w.columns / (w.type == Type::bf16 ? 8 : w.type == Type::e4m3 ? 16 : 32));
  p.row_blocks = int(ceil_div(w.rows, p.gated ? kRows / 2 : kRows));
  const Index items = Index{p.tiles.most} * p.row_blocks;
  if (!(p.tiles.groups || (!p.tiles.list && p.tiles.tokens == 1)) || p.quads < kWaveWidth || items >= 1 << 26)
    return false;
  p.scale_shift[0] = lesser(__builtin_ctzll(p.first.block.columns) - 4, 31);
  p.scale_shift[1] = lesser(__builtin_ctzll(p.second.block.columns) - 4, 31);
  pass.launch("dot_rows",
              w.type == Type::bf16   ? dot_rows<Bf16Rows>
              : w.type == Type::e4m3 ? dot_rows<Fp8Rows>
                                     : dot_rows<Fp4Rows>,
              {ceil_div(items, kWaves), kThreads}, p);
  return true;
}

}  // namespace ferry::tuned
