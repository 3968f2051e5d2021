// One lane's share of a matrix product. Every side runs this, so that their times differ only by compiler and runtime.
// It keeps a tile in registers, and uses neither shared memory nor matrix instructions.
#pragma once

#include <type_traits>

#include "benchmarks/node/side.hpp"
#include "offload/numbers.hpp"

#if defined(__CUDACC__) || defined(__clang__)
#define FERRY_UNROLL_FULLY _Pragma("unroll")
#else
#define FERRY_UNROLL_FULLY _Pragma("GCC unroll 16")
#endif

namespace ferry::bench::node {

struct Half {
  std::uint16_t bits;
};

constexpr double widen(double value) { return value; }
constexpr float widen(float value) { return value; }
constexpr float widen(bf16 value) { return from_bf16(value.bits); }
/// Of a finite number.
constexpr float widen(Half value) {
  return float_of(std::uint32_t(std::int16_t(value.bits)) << 13 & 0x8FFFE000) * 0x1p112f;
}

template <class T>
using SumOf = decltype(widen(T{}));

/// Calls `function` with a value of the C++ type.
template <class Function>
void with_number(Number type, Function function) {
  if (type == Number::f64) function(double{});
  if (type == Number::f32) function(float{});
  if (type == Number::f16) function(Half{});
  if (type == Number::bf16) function(bf16{});
}

/// A lane's tile has 8 columns. 16 x 16 lanes lie together so that they share their loads, and interleave their columns
/// so that those loads have no gaps.
template <class T>
constexpr int kTileRows = sizeof(T) == 8 ? 4 : 8;

template <class T>
constexpr Index gemm_lanes(Index size) {
  return size / kTileRows<T> * (size / 8);
}

/// Loads of 16 bytes, `kApart` of them apart. `Chunk` is the compiler's type for one.
template <class Chunk, int kApart, class T, int kCount>
FERRY_ANYWHERE __attribute__((always_inline)) void load_widened(const T* from, SumOf<T> (&to)[kCount]) {
  constexpr int kEach = 16 / sizeof(T);
  struct Values {
    T at[kEach];
  };
  FERRY_UNROLL_FULLY for (int i = 0; i < kCount; i += kEach) {
    const Chunk chunk = *reinterpret_cast<const Chunk*>(from + i * kApart);
    const auto values = __builtin_bit_cast(Values, chunk);
    FERRY_UNROLL_FULLY for (int j = 0; j < kEach; ++j) to[i + j] = widen(values.at[j]);
  }
}

template <class Chunk, class T>
FERRY_ANYWHERE __attribute__((always_inline)) void gemm_share(int id, int size, const T* a, const T* b, SumOf<T>* c) {
  constexpr int kRows = kTileRows<T>, kEach = 16 / sizeof(T);
  const int square = id / 256, squares_across = size / 128;
  const int row = (square / squares_across * 16 + id / 8 % 16) * kRows;
  const int column = square % squares_across * 128 + (id / 128 % 2 * 8 + id % 8) * kEach;
  SumOf<T> sums[kRows][8] = {};
  a += row, b += column;
  for (int k = 0; k < size; ++k, a += size, b += size) {
    SumOf<T> left[kRows], right[8];
    load_widened<Chunk, 1>(a, left);
    load_widened<Chunk, 16>(b, right);
    FERRY_UNROLL_FULLY for (int i = 0; i < kRows; ++i) {
      FERRY_UNROLL_FULLY for (int j = 0; j < 8; ++j) sums[i][j] += left[i] * right[j];
    }
  }
  FERRY_UNROLL_FULLY for (int i = 0; i < kRows; ++i) {
    FERRY_UNROLL_FULLY for (int j = 0; j < 8; ++j) {
      c[Index{row + i} * size + column + j / kEach * 16 * kEach + j % kEach] = sums[i][j];
    }
  }
}

}  // namespace ferry::bench::node
