// What the two portable products share: a lane's rows of weights and of x, and their multiplication.
#pragma once

#include <bit>

#include "ops/common/matrix.hpp"
#include "ops/linear/weight_formats.hpp"

/// A Matrix as locals, since a target region captures only pointers and scalars. `wide_columns` of them can be loaded
/// 16 bytes at a time, and sums are to be multiplied by `unit`.
#define FERRY_UNPACK_MATRIX(Format, matrix, x)                                                              \
  const std::byte *values = (matrix).values, *scales = (matrix).scales;                                     \
  const Index rows = (matrix).rows, columns = (matrix).columns, block_rows = (matrix).block.rows;           \
  const Index matrix_stride = (matrix).matrix_stride, scale_matrix_stride = (matrix).scale_matrix_stride;   \
  const Index row_stride = (matrix).row_stride, scale_row_stride = (matrix).scale_row_stride;               \
  const Index wide_columns = (matrix).aligned && rows_aligned(x) ? columns - columns % Format::kValues : 0; \
  const int block_shift = std::countr_zero(std::uint64_t((matrix).block.columns));                          \
  const float unit = (matrix).type == Type::e4m3_fnuz ? Format::kUnit / 2 : Format::kUnit

namespace ferry {

template <class Format, class T, int kTokens, int kRows>
struct Operands {
  using Raw = typename Format::Raw;

  /// Past the edge of the matrix, the last row is repeated.
  FERRY_INLINE Operands(const std::byte* values, Index row_stride, const std::byte* all_scales, Index scale_stride,
                        Index block_rows, int block_shift, Index first_row, Index row_count)
      : block_shift(block_shift) {
    FERRY_UNROLL for (int r = 0; r < kRows; ++r) {
      const Index row = lesser(first_row + r, row_count - 1);
      rows[r] = values + row * row_stride;
      scales[r] = all_scales + (Format::kBlockRows ? row / block_rows : row) * scale_stride;
    }
  }

  FERRY_INLINE void fetch(Index j, Raw (&raw)[kRows]) const {
    FERRY_UNROLL for (int r = 0; r < kRows; ++r) raw[r] = Format::fetch(rows[r], j);
  }

  /// Adds the products of what was fetched at column j, for the first kUsed tokens.
  template <int kUsed>
  FERRY_INLINE void multiply(Index j, const Raw (&raw)[kRows], Dot<Wide> (&dots)[kUsed][kRows]) const {
    float factors[kRows];
    FERRY_UNROLL for (int r = 0; r < kRows; ++r) factors[r] = Format::scale(scales[r], j, block_shift);
    Dot<Wide> block[kUsed][kRows];
    auto& sums = Format::kScaled ? block : dots;
    FERRY_UNROLL for (int piece = 0; piece < Format::kValues / 8; ++piece) {
      Floats inputs[kUsed];
      FERRY_UNROLL for (int t = 0; t < kUsed; ++t) inputs[t] = load(Wide{}, x[t] + j + 8 * piece);
      FERRY_UNROLL for (int r = 0; r < kRows; ++r) {
        const Floats weights = Format::decode(raw[r], piece);
        FERRY_UNROLL for (int t = 0; t < kUsed; ++t) sums[t][r].add(weights, inputs[t]);
      }
    }
    if constexpr (Format::kScaled) {
      FERRY_UNROLL for (int i = 0; i < kUsed * kRows; ++i) {
        dots[i / kRows][i % kRows].add_scaled(block[i / kRows][i % kRows], factors[i % kRows]);
      }
    }
  }

  /// Adds the products of columns that cannot be loaded 16 bytes at a time.
  FERRY_INLINE void multiply_singly(Index first, Index end, int step, float (&sums)[kTokens][kRows]) const {
#pragma GCC unroll 1
    for (Index j = first; j < end; j += step) {
      FERRY_UNROLL for (int r = 0; r < kRows; ++r) {
        const float weight = Format::one(rows[r], j) * Format::scale(scales[r], j, block_shift);
        FERRY_UNROLL for (int t = 0; t < kTokens; ++t) sums[t][r] += weight * load(Single{}, x[t] + j);
      }
    }
  }

  const std::byte *rows[kRows], *scales[kRows];
  const T* x[kTokens];
  int block_shift;
};

/// Calls `function` with values of the weights' format and of x's C++ type.
template <class Function>
void with_operand_types(Type weights, Type x, Function function) {
  with_activation_type(x, [&](auto activation) {
    switch (weights) {
      case Type::f32:
        return function(format::F32{}, activation);
      case Type::bf16:
        return function(format::Bf16{}, activation);
      case Type::f16:
        return function(format::F16{}, activation);
      case Type::e2m1x2:
        return function(format::Mxfp4{}, activation);
      default:
        return function(format::Fp8{}, activation);
    }
  });
}

}  // namespace ferry
