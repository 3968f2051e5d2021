// A wave's sums leave through shared memory, 16 rows at a time. So the epilogue is there once and not once for each
// register, and neighbouring lanes write neighbouring elements.
#pragma once

#include <cuda_fp16.h>

#include "ops/common/activation.hpp"
#include "ops/gemm/hopper/job.hpp"

namespace ferry::tuned::gemms {

FERRY_DEVICE Word pack(bool half, float low, float high) {
  return half ? __builtin_bit_cast(Word, __half2_raw(__floats2half2_rn(low, high))) : pack_bf16(low, high);
}

template <class Real>
FERRY_DEVICE Real read(Type type, const void* array, Index i) {
  if (sizeof(Real) == 8 || type == Type::f32) return static_cast<const Real*>(array)[i];
  const std::uint16_t bits = static_cast<const std::uint16_t*>(array)[i];
  return type == Type::f16 ? __half2float(__ushort_as_half(bits)) : from_bf16(bits);
}

/// Where a band lies in c, and how much of it is inside: possibly nothing.
struct Corner {
  int matrix, row, column, rows, columns;
};

/// Each lane takes a column, or if c's columns are its runs, a part of a row.
template <class Real>
class Band {
 public:
  static constexpr int kMostColumns = 256 / sizeof(Real);

  /// One Mma's sums, from column 8 j on.
  template <class Sum>
  FERRY_DEVICE void take(int j, const matrix::Values<Sum, 4>& sums, Real factor) {
#pragma unroll
    for (int s = 0; s < 2; ++s)
      *reinterpret_cast<matrix::Values<Real, 2>*>(&at(8 * s + line(), 8 * j + 2 * line_lane())) = {
          {factor * Real(sums.value[2 * s]), factor * Real(sums.value[2 * s + 1])}};
  }

  /// All of the epilogue but alpha.
  FERRY_DEVICE void store(const Epilogue<Real>& out, const Corner& corner) {
    __syncwarp();
    const Walk walk{out, corner};
    if (!out.scales_only()) finish(out, corner, walk);
    if (sizeof(Real) == 8 || out.type == Type::f32) {
      for_each<8>(walk, place<Real>(out.c, corner), out.c, [](Real value, Real& to) { to = value; });
    } else {
      for_each<8>(
          walk, place<std::uint16_t>(out.c, corner), out.c,
          [half = out.type == Type::f16](Real value, auto& to) { to = std::uint16_t(pack(half, float(value), 0)); });
    }
    __syncwarp();
  }

 private:
  // The lanes cover 2^bits elements along c's shorter stride, in as many of its lines as they then can.
  struct Walk {
    FERRY_DEVICE Walk(const Epilogue<Real>& out, const Corner& corner)
        : by_columns(out.c.row < out.c.column),
          length(by_columns ? corner.rows : corner.columns),
          lines(by_columns ? corner.columns : corner.rows),
          bits((length > 1) + (length > 2) + (length > 4) + (length > 8) + (length > 16)) {}
    bool by_columns;
    int length, lines, bits;
  };

  FERRY_DEVICE Real& at(int row, int column) {
    return values_[row][column ^ (sizeof(Real) == 4 ? (row & 3) * 8 + (row >> 2) * 2 : (row & 1) * 8 + (row & 6))];
  }

  template <class T>
  static FERRY_DEVICE T* place(const Matrices& matrices, const Corner& corner) {
    return static_cast<T*>(matrices.data) + matrices.at(corner.matrix, corner.row, corner.column);
  }

  // Calls `visit(sum, element of the matrices)`.
  template <int kUnrolled, class T, class Visit>
  FERRY_DEVICE void for_each(const Walk& walk, T* origin, const Matrices& matrices, Visit visit) {
    const Index along = walk.by_columns ? matrices.row : matrices.column;
    const Index across = walk.by_columns ? matrices.column : matrices.row;
    const int step = kWaveWidth >> walk.bits;
#pragma unroll 1
    for (int e = lane() & ((1 << walk.bits) - 1); e < walk.length; e += kWaveWidth) {
      T* element = origin + e * along + (lane() >> walk.bits) * across;
      const auto run = [&](auto own) {
#pragma unroll kUnrolled
        for (int i = lane() >> walk.bits; i < walk.lines; i += step, element += step * across) visit(own(i), *element);
      };
      walk.by_columns ? run([&](int i) -> Real& { return at(e, i); }) : run([&](int i) -> Real& { return at(i, e); });
    }
  }

  FERRY_DEVICE void finish(const Epilogue<Real>& out, const Corner& corner, const Walk& walk) {
#pragma unroll 1
    for (int term = 0; term < 3; ++term) {
      if (term == 2 && out.activation != Activation::identity) {
        __syncwarp();
#pragma unroll 1
        for (int i = lane(); i < 16 * kMostColumns; i += kWaveWidth) {
          Real& value = values_[i / kMostColumns][i % kMostColumns];
          value = activated(out.activation, value);
        }
        __syncwarp();
      }
      const Matrices from = term == 0 ? out.c : term == 1 ? out.bias : out.addend;
      const Real factor = term == 0 ? out.beta : 1;
      if (!from.data || factor == 0) continue;
      if (sizeof(Real) == 8 || out.type == Type::f32) {
        for_each<8>(walk, place<const Real>(from, corner), from,
                    [&](Real& value, Real other) { value += factor * other; });
      } else {
        for_each<8>(walk, place<const std::uint16_t>(from, corner), from, [&](Real& value, std::uint16_t bits) {
          value += factor * (out.type == Type::f16 ? __half2float(__ushort_as_half(bits)) : from_bf16(bits));
        });
      }
    }
  }

  alignas(16) Real values_[16][kMostColumns];
};

}  // namespace ferry::tuned::gemms
