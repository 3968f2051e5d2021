#include <bit>

#include "offload/omp/vector.hpp"
#include "ops/formats/kernels.hpp"

namespace ferry {
namespace {

bool is_activation(Type type) { return type == Type::f32 || type == Type::bf16; }

// The nearest e2m1 value to a magnitude. The pivot's last place is the spacing there, so the addition rounds. The
// comparisons are of bits, since GCC keeps a loop scalar for a comparison of floats.
FERRY_INLINE float nearest_e2m1(float magnitude) {
  const int clipped = lesser(int(bits_of(magnitude)), int(bits_of(6.0f)));
  const float pivot = float_of(greater(clipped & int(kInfinityBits), int(bits_of(1.0f))) + (22U << 23));
  return (float_of(clipped) + pivot) - pivot;
}

// The code of a magnitude that is an e2m1 value: 0, 0.5 and 1 are a step apart, and from there the bits count up.
FERRY_INLINE std::uint32_t e2m1_code(float nearest) {
  const int top = int(bits_of(nearest) >> 22);
  return std::uint32_t(greater(top - 252, int(top != 0)));
}

// In a fixed order. Clearing a bit keeps every compiler from fusing the products that made the terms with the sums,
// which only some devices would do.
FERRY_INLINE float sum_in_order(const float (&terms)[32]) {
  const auto term = [&](int i) { return float_of(bits_of(terms[i]) & ~1U); };
  float sums[8];
  for (int i = 0; i < 8; ++i) sums[i] = (term(i) + term(i + 8)) + (term(i + 16) + term(i + 24));
  return ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
}

struct BlockError {
  float plain, weighted;
};

// Under the scale `floor + step`, in units of the square of the scale `floor`. Above 252 the largest codes would
// overflow f32.
FERRY_INLINE BlockError block_error(const float (&block)[32], const float* importance, int floor, int step) {
  if (floor + step < 0 || floor + step > 252) return {kInfinity, kInfinity};
  const float inverse = power_of_two(127 - floor - step), unit = power_of_two(2 * step);
  float terms[32];
  for (int i = 0; i < 32; ++i) {
    const float magnitude = __builtin_fabsf(block[i]) * inverse, miss = magnitude - nearest_e2m1(magnitude);
    terms[i] = miss * miss;
  }
  const float plain = sum_in_order(terms) * unit;
  if (!importance) return {plain, plain};
  for (int i = 0; i < 32; ++i) terms[i] *= importance[i];
  return {plain, sum_in_order(terms) * unit};
}

// Trained models have single huge weights that matter for rare tokens only. The limit on the plain error keeps
// importance from a sample without those tokens from halving such a weight.
FERRY_INLINE int best_scale(const float (&block)[32], const float* importance, int floor) {
  const BlockError at = block_error(block, importance, floor, 0), above = block_error(block, importance, floor, 1),
                   below = block_error(block, importance, floor, -1);
  const float limit = 4 * lesser(at.plain, lesser(above.plain, below.plain));
  const float same = at.plain <= limit ? at.weighted : kInfinity;
  const float higher = above.plain <= limit ? above.weighted : kInfinity;
  const float lower = below.plain <= limit ? below.weighted : kInfinity;
  return floor + (lower < lesser(same, higher) ? -1 : int(higher < same));
}

}  // namespace

void convert_omp(const Launch& launch, const ConstView& in, const View& out) {
  if (launch.has_host_loops() && size_of(in.type()) > 1 && size_of(out.type()) > 1)
    return convert_on_host(launch, in, out);
  const Index columns = in.extent(1), in_stride = in.stride(0), out_stride = out.stride(0);
  const Type from = in.type(), to = out.type();
  const void* source = in.data();
  void* target = out.data();
  const bool wide = is_activation(from) && is_activation(to) && rows_aligned(in, out);
  const Grid grid = launch.grid(in.extent(0) * Segment::per_row(columns));
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(source, target)
  for (Index id = 0; id < lanes; ++id) {
    const Segment piece{wave::item(id), columns};
    sweep(piece.begin, piece.end, wide, wave::lane(id), [&]<class Width>(Width width, Index j) {
      const Index i = piece.row * in_stride + j, o = piece.row * out_stride + j;
      if constexpr (Width::kCount > 1) {
        store(to, target, o, load(width, from, source, i));
      } else {
        write_number(to, target, o, read_number(from, source, i));
      }
    });
  }
}

// One wave a block.
void quantize_fp8_omp(const Launch& launch, const ConstView& x, const View& values, const View& scales, Block block,
                      bool round_up) {
  const Index rows = x.extent(0), columns = x.extent(1), block_rows = block.rows, block_columns = block.columns;
  const Index x_stride = x.stride(0), code_stride = values.stride(0), scale_stride = scales.stride(0);
  const Index across = scales.extent(1);
  const Type from = x.type(), to = values.type();
  const float inverse_limit = to == Type::e4m3 ? 1.0f / 448 : 1.0f / 240;
  const void* source = x.data();
  auto* codes = static_cast<std::uint8_t*>(values.data());
  auto* scale_out = static_cast<float*>(scales.data());
  const Grid grid = launch.grid(scales.size());
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(source, codes, scale_out)
  for (Index id = 0; id < lanes; ++id) {
    const Index down = wave::item(id) / across, right = wave::item(id) % across;
    const int lane = wave::lane(id);
    const Index first_row = down * block_rows, end_row = lesser(first_row + block_rows, rows);
    const Index first = right * block_columns + lane, end = lesser((right + 1) * block_columns, columns);
    float largest = 1e-4f;
    for (Index n = first_row; n < end_row; ++n)
      for (Index c = first; c < end; c += wave::kWidth) {
        const float magnitude = __builtin_fabsf(read_number(from, source, n * x_stride + c));
        if (magnitude < kInfinity) largest = greater(largest, magnitude);
      }
    float scale = wave::max(largest, lane) * inverse_limit;
    if (round_up) scale = float_of((bits_of(scale) + 0x7FFFFF) & kInfinityBits);
    if (lane == 0) scale_out[down * scale_stride + right] = scale;
    for (Index n = first_row; n < end_row; ++n)
      for (Index c = first; c < end; c += wave::kWidth) {
        const float value = read_number(from, source, n * x_stride + c) / scale;
        codes[n * code_stride + c] = to == Type::e4m3 ? to_e4m3(value) : to_e4m3_fnuz(value);
      }
  }
}

// One lane a block.
void quantize_mxfp4_omp(const Launch& launch, const ConstView& x, const View& values, const View& scales,
                        ScaleRule rule, const ConstView& importance) {
  const Index columns = x.extent(1), x_stride = x.stride(0);
  const Index code_stride = values.stride(0), scale_stride = scales.stride(0);
  const Type from = x.type();
  const bool search = rule == ScaleRule::least_error;
  const auto* weights = static_cast<const float*>(importance.data());
  // Added to the largest magnitude's bits, this carries into the exponent where the rule takes the next power.
  const std::uint32_t carry = rule == ScaleRule::floor || search ? 0
                              : rule == ScaleRule::round_up      ? 0x3FFFFF
                                                                 : 0x200000;
  const void* source = x.data();
  auto *codes = static_cast<std::uint8_t*>(values.data()), *scale_out = static_cast<std::uint8_t*>(scales.data());
  const Grid grid = launch.grid(x.extent(0) * Segment::per_row(columns));
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(source, weights, codes, scale_out)        \
    FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    const Segment piece{wave::item(id), columns};
    for (Index first = piece.begin + 32 * wave::lane(id); first < piece.end; first += 32 * wave::kWidth) {
      const Index at = piece.row * x_stride + first;
      float block[32];
      if (from == Type::f32) {
        for (int i = 0; i < 32; ++i) block[i] = static_cast<const float*>(source)[at + i];
      } else {
        for (int i = 0; i < 32; ++i) {
          const std::uint16_t bits = static_cast<const std::uint16_t*>(source)[at + i];
          block[i] = from == Type::bf16 ? from_bf16(bits) : from_f16(bits);
        }
      }
      int largest = 0;
      for (const float value : block) largest = greater(largest, int(bits_of(value) & 0x7FFFFFFF));
      const bool finite = largest < int(kInfinityBits);
      int scale = finite ? greater(int((largest + carry) >> 23) - 2, 0) : 255;
      if (finite && search) scale = best_scale(block, weights ? weights + first : nullptr, scale);
      scale_out[piece.row * scale_stride + first / 32] = std::uint8_t(scale);
      const float inverse = finite ? power_of_two(127 - scale) : 0;
      std::uint32_t nibbles[32];
      for (int i = 0; i < 32; ++i)
        nibbles[i] = e2m1_code(nearest_e2m1(__builtin_fabsf(block[i]) * inverse)) | sign_of(block[i]) << 3;
      std::uint8_t* packed = codes + piece.row * code_stride + first / 2;
      for (int i = 0; i < 16; ++i) packed[i] = std::uint8_t(finite ? nibbles[2 * i] | nibbles[2 * i + 1] << 4 : 0);
    }
  }
}

void dequantize_omp(const Launch& launch, const Matrix& matrix, const View& out) {
  const Index columns = matrix.columns, row_stride = matrix.row_stride, scale_stride = matrix.scale_row_stride;
  const Index block_rows = matrix.block.rows, out_stride = out.stride(0);
  const int block_shift = std::countr_zero(std::uint64_t(matrix.block.columns));
  const Type from = matrix.type, scale_type = from == Type::e2m1x2 ? Type::e8m0 : Type::f32, to = out.type();
  const std::byte *values = matrix.values, *scales = matrix.scales;
  void* target = out.data();
  const Grid grid = launch.grid(matrix.rows * Segment::per_row(columns));
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(values, scales, target)
  for (Index id = 0; id < lanes; ++id) {
    const Segment piece{wave::item(id), columns};
    const std::byte *row = values + piece.row * row_stride,
                    *row_scales = scales + piece.row / block_rows * scale_stride;
    for (Index j = piece.begin + wave::lane(id); j < piece.end; j += wave::kWidth)
      write_number(to, target, piece.row * out_stride + j,
                   read_number(from, row, j) * read_number(scale_type, row_scales, j >> block_shift));
  }
}

}  // namespace ferry
