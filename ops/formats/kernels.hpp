#pragma once

#include "offload/launch.hpp"
#include "ops/common/gguf_units.hpp"
#include "ops/common/matrix.hpp"

namespace ferry {

/// Each word is (a random one & mask) + base.
struct RandomBits {
  std::uint32_t mask, base;
  int block_bytes = 0;  // of GGUF, whose blocks all get these units
  gguf::Units units = {};
};
/// For a contiguous array that starts on a word's boundary. The bits depend on the seed alone.
void fill_random(Context& ctx, const View& array, std::uint64_t seed, RandomBits bits);

struct RandomCall {
  View array;
  std::uint64_t seed;
  RandomBits bits;
};

struct ConvertCall {
  ConstView in;
  View out;
};

/// With `ids`, the rows that they name, as `embed` does.
struct DequantizeCall {
  Matrix matrix;
  View out;
  ConstView ids = {};
};

void fill_random_omp(const Launch& launch, const View& array, std::uint64_t seed, RandomBits bits);
void convert_omp(const Launch& launch, const ConstView& in, const View& out);
/// Between f32, bf16 and f16, given `Launch::isa`.
void convert_on_host(const Launch& launch, ConstView in, View out);
void quantize_fp8_omp(const Launch& launch, const ConstView& x, const View& values, const View& scales, Block block,
                      bool round_up);
void quantize_mxfp4_omp(const Launch& launch, const ConstView& x, const View& values, const View& scales,
                        ScaleRule rule, const ConstView& importance);
void dequantize_omp(const Launch& launch, const Matrix& matrix, const View& out);
/// Of GGUF blocks: the rows that `ids` names, as `embed` does, or without ids all.
void gguf_rows_omp(const Launch& launch, const ConstView& matrix, const ConstView& ids, const View& out);

}  // namespace ferry
