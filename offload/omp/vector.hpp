// Loads and stores of 16 bytes, widened to f32. Kernels take 8 values at a time where alignment allows, else one.
#pragma once

#include <ferry/view.hpp>

#include <cstdint>
#include <type_traits>

#include "offload/alignment.hpp"
#include "offload/numbers.hpp"
#include "offload/omp/wave.hpp"

#define FERRY_INLINE inline __attribute__((always_inline))
#define FERRY_INLINED __attribute__((always_inline))  // of a lambda
#define FERRY_UNROLL _Pragma("GCC unroll 16")
#define FERRY_UNROLL_ALL _Pragma("GCC unroll 64")

namespace ferry {

// Vector types, since the compiler splits the load of an aligned struct.
using Quad = std::uint32_t __attribute__((vector_size(16), may_alias));
using Words = std::uint32_t __attribute__((vector_size(32)));
using Floats = float __attribute__((vector_size(32)));

/// Tags for the two ways through an array, each with the type of its values.
struct Wide {
  static constexpr int kCount = 8;
  using Values = Floats;
};
struct Single {
  static constexpr int kCount = 1;
  using Values = float;
};

FERRY_INLINE Quad load_quad(const void* address) { return *static_cast<const Quad*>(address); }

FERRY_INLINE Floats widen_bf16(Quad pairs) {
  return Floats(__builtin_shufflevector(pairs << 16, pairs & 0xFFFF0000, 0, 4, 1, 5, 2, 6, 3, 7));
}

FERRY_INLINE Floats widen_f16(Quad pairs) {
  const Words halves = __builtin_shufflevector(pairs & 0xFFFF, pairs >> 16, 0, 4, 1, 5, 2, 6, 3, 7);
  const Words code = halves & 0x7FFF, normal = (code << 13) + (112U << 23);
  const Words tiny = Words(code < 0x400), special = Words(code >= 0x7C00);
  const Words subnormal = Words(Floats(normal + (1U << 23)) - 0x1p-14f);
  return Floats((subnormal & tiny) | (normal & ~tiny) | (special & kInfinityBits) | (halves & 0x8000) << 16);
}

FERRY_INLINE std::uint32_t narrow_bf16(float low, float high) {
  return to_bf16(low) | std::uint32_t{to_bf16(high)} << 16;
}

FERRY_INLINE std::uint32_t narrow_f16(float low, float high) { return to_f16(low) | std::uint32_t{to_f16(high)} << 16; }

/// Bytes 0 and 2 as the high bytes of two 16-bit numbers.
FERRY_INLINE std::uint32_t raise_even_bytes(std::uint32_t word) { return word << 8 & 0xFF00FF00; }

/// 2^x to within two units in the last place. Results that would be subnormal may be 0.
FERRY_INLINE float quick_exp2(float x) { return __builtin_exp2f(x); }

/// The low halves of two words as one, or the high ones.
FERRY_INLINE std::uint32_t join_halves(std::uint32_t first, std::uint32_t second, unsigned high) {
  return (first >> 16 * high & 0xFFFF) | (second >> 16 * high) << 16;
}

#ifdef __clang__
#pragma omp begin declare variant match(device = {arch(amdgcn)})
FERRY_INLINE float quick_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
#pragma omp end declare variant

#pragma omp begin declare variant match(device = {arch(nvptx64)})
FERRY_INLINE float quick_exp2(float x) { return __nvvm_ex2_approx_ftz_f(x); }
FERRY_INLINE std::uint32_t join_halves(std::uint32_t first, std::uint32_t second, unsigned high) {
  return __nvvm_prmt(first, second, high ? 0x7632 : 0x5410);
}
FERRY_INLINE std::uint32_t raise_even_bytes(std::uint32_t word) { return __nvvm_prmt(word, 0, 0x2404); }
#pragma omp end declare variant

#pragma omp begin declare variant match(device = {kind(gpu)})
FERRY_INLINE Floats widen_f16(Quad pairs) {
  using Halves = _Float16 __attribute__((vector_size(16)));
  return __builtin_convertvector(Halves(pairs), Floats);
}
FERRY_INLINE std::uint32_t narrow_f16(float low, float high) {
  using Halves = _Float16 __attribute__((vector_size(4)));
  return __builtin_bit_cast(std::uint32_t, Halves{_Float16(low), _Float16(high)});
}
#pragma omp end declare variant
#endif

#if defined(__clang__) && defined(__NVPTX__) && __CUDA_ARCH__ >= 800
#pragma omp begin declare variant match(device = {arch(nvptx64)})
FERRY_INLINE std::uint32_t narrow_bf16(float low, float high) {
  return __builtin_bit_cast(std::uint32_t, __nvvm_ff2bf16x2_rn(high, low));
}
#pragma omp end declare variant
#endif

FERRY_INLINE float load(Single, const float* address) { return *address; }
FERRY_INLINE float load(Single, const bf16* address) { return from_bf16(address->bits); }
FERRY_INLINE Floats load(Wide, const bf16* address) { return widen_bf16(load_quad(address)); }
FERRY_INLINE Floats load(Wide, const float* address) {
  return Floats(__builtin_shufflevector(load_quad(address), load_quad(address + 4), 0, 1, 2, 3, 4, 5, 6, 7));
}

/// Each store returns the values as they were stored.
FERRY_INLINE float store(float* address, float value) { return *address = value; }
FERRY_INLINE float store(bf16* address, float value) { return from_bf16(address->bits = to_bf16(value)); }
FERRY_INLINE Floats store(float* address, Floats v) {
  reinterpret_cast<Quad*>(address)[0] = Quad(__builtin_shufflevector(v, v, 0, 1, 2, 3));
  reinterpret_cast<Quad*>(address)[1] = Quad(__builtin_shufflevector(v, v, 4, 5, 6, 7));
  return v;
}
FERRY_INLINE Floats store(bf16* address, Floats v) {
  const Quad pairs{narrow_bf16(v[0], v[1]), narrow_bf16(v[2], v[3]), narrow_bf16(v[4], v[5]), narrow_bf16(v[6], v[7])};
  *reinterpret_cast<Quad*>(address) = pairs;
  return widen_bf16(pairs);
}

/// From element `i` of an array whose type, f32 or bf16, is known only at run time.
template <class Width>
FERRY_INLINE auto load(Width width, Type type, const void* array, Index i) {
  return type == Type::f32 ? load(width, static_cast<const float*>(array) + i)
                           : load(width, static_cast<const bf16*>(array) + i);
}
template <class Values>
FERRY_INLINE void store(Type type, void* array, Index i, Values values) {
  if (type == Type::f32) {
    store(static_cast<float*>(array) + i, values);
  } else {
    store(static_cast<bf16*>(array) + i, values);
  }
}

FERRY_INLINE float total(float value) { return value; }
FERRY_INLINE float total(Floats v) { return ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7])); }

template <class Function>
FERRY_INLINE float each(float value, Function function) {
  return function(value);
}
template <class Function>
FERRY_INLINE Floats each(Floats values, Function function) {
  FERRY_UNROLL for (int i = 0; i < 8; ++i) values[i] = function(values[i]);
  return values;
}

/// A running sum of products. The host keeps one sum for each vector lane; a GPU lane keeps one in all, to spare
/// registers.
template <class Width>
class Dot {
 public:
  FERRY_INLINE void add(typename Width::Values a, typename Width::Values b) {
    if constexpr (kOneSum && Width::kCount > 1) {  // NOLINT(bugprone-branch-clone): they differ
      FERRY_UNROLL for (int i = 0; i < Width::kCount; ++i) sum_ += a[i] * b[i];
    } else {
      sum_ += a * b;
    }
  }
  FERRY_INLINE void add_scaled(const Dot& other, float scale) { sum_ += other.sum_ * scale; }
  FERRY_INLINE float value() const { return total(sum_); }

 private:
  static constexpr bool kOneSum = wave::kWidth > 1;
  typename std::conditional_t<kOneSum, Single, Width>::Values sum_{};
};

/// Calls `visit(Wide{}, j)` or `visit(Single{}, j)` so that the lanes of a wave together cover begin <= j < end.
/// `begin` is a multiple of 8.
template <class Visit>
FERRY_INLINE void sweep(Index begin, Index end, bool aligned, int lane, Visit visit) {
  const Index wide_end = aligned ? end & ~Index{7} : begin;
#pragma GCC unroll 1
  for (Index j = begin + lane * 8; j < wide_end; j += wave::kWidth * 8) visit(Wide{}, j);
#pragma GCC unroll 1
  for (Index j = wide_end + lane; j < end; j += wave::kWidth) visit(Single{}, j);
}

/// As `sweep` over 0 <= j < end, for a kernel with few waves: it calls `read(width, j)` for several places before
/// `use(width, j, what was read)` for any, so that their loads are in flight together.
template <class Read, class Use>
FERRY_INLINE void sweep_ahead(Index end, bool aligned, int lane, Read read, Use use) {
  constexpr int kAhead = 4, kStep = wave::kWidth * 8;
  const Index batched = aligned ? end - end % (kAhead * kStep) : 0;
#pragma GCC unroll 1
  for (Index j = lane * 8; j < batched; j += kAhead * kStep) {
    Floats values[kAhead];
    FERRY_UNROLL for (int i = 0; i < kAhead; ++i) values[i] = read(Wide{}, j + i * kStep);
    FERRY_UNROLL for (int i = 0; i < kAhead; ++i) use(Wide{}, j + i * kStep, values[i]);
  }
  sweep(batched, end, aligned, lane, [&](auto width, Index j) { use(width, j, read(width, j)); });
}

/// The piece of a row that one wave takes in an element-wise kernel.
struct Segment {
  static constexpr Index kLength = 512;
  static Index per_row(Index columns) { return ceil_div(columns, kLength); }

  Segment(Index item, Index columns)
      : row(item / per_row(columns)), begin(item % per_row(columns) * kLength), end(lesser(begin + kLength, columns)) {}
  Index row, begin, end;
};

/// Calls `function` with a value of the C++ type of f32 or bf16.
template <class Function>
void with_activation_type(Type type, Function function) {
  if (type == Type::f32) {
    function(float{});
  } else {
    function(bf16{});
  }
}

}  // namespace ferry
