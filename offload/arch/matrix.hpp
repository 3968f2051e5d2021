// The matrix instructions behind mma.hpp, one function each: d += a * b, in the hardware's own order of operands. They
// serve HIP and OpenMP alike, and are empty in a pass for another target. The emulator replaces this file.
#pragma once

#include "offload/numbers.hpp"

#if defined(__gfx90a__) || defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__)
#define FERRY_HAS_MFMA
#endif

namespace ferry::matrix {

using Register = std::uint32_t;

#ifdef __AMDGPU__
template <class T, int kCount>
using Vector = T __attribute__((ext_vector_type(kCount)));

template <class To, class From>
FERRY_IN_KERNEL To as(const From& from) {
  return __builtin_bit_cast(To, from);
}
#endif

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Values {
  T value[kCount];
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define FERRY_MMA_M16N8K16(type)                                               \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                   \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "                    \
      "{%0, %1, %2, %3};"                                                      \
      : "+f"(d.value[0]), "+f"(d.value[1]), "+f"(d.value[2]), "+f"(d.value[3]) \
      : "r"(a.value[0]), "r"(a.value[1]), "r"(a.value[2]), "r"(a.value[3]), "r"(b.value[0]), "r"(b.value[1]))

FERRY_IN_KERNEL void mma_m16n8k16(bf16, Values<float, 4>& d, Values<Register, 4> a, Values<Register, 2> b) {
#if __CUDA_ARCH__ >= 800
  FERRY_MMA_M16N8K16("bf16");
#endif
}

FERRY_IN_KERNEL void mma_m16n8k16(f16, Values<float, 4>& d, Values<Register, 4> a, Values<Register, 2> b) {
#if __CUDA_ARCH__ >= 800
  FERRY_MMA_M16N8K16("f16");
#endif
}

/// ldmatrix. Lanes 8i to 8i + 7 point to the rows of matrix i in shared memory, of 16 bytes. Word i of a lane's result
/// is word lane % 4 of that matrix's row lane / 4.
FERRY_IN_KERNEL Values<Register, 4> load_matrices(const void* row) {
  Values<Register, 4> d = {};
#if __CUDA_ARCH__ >= 800 && defined(__clang__)
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(d.value[0]), "=r"(d.value[1]), "=r"(d.value[2]), "=r"(d.value[3])
               : "r"(Register(std::uintptr_t((const void __attribute__((address_space(3)))*)row)))
               : "memory");
#endif
  return d;
}

/// Before Hopper it takes four smaller instructions.
FERRY_IN_KERNEL void mma_m16n8k8(Values<double, 4>& d, Values<double, 4> a, Values<double, 2> b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+d"(d.value[0]), "+d"(d.value[1]), "+d"(d.value[2]), "+d"(d.value[3])
      : "d"(a.value[0]), "d"(a.value[1]), "d"(a.value[2]), "d"(a.value[3]), "d"(b.value[0]), "d"(b.value[1]));
#elif __CUDA_ARCH__ >= 800
  FERRY_UNROLL_4 for (int i = 0; i < 4; ++i) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(d.value[i % 2 * 2]), "+d"(d.value[i % 2 * 2 + 1])
        : "d"(a.value[i]), "d"(b.value[i / 2]));
  }
#endif
}

FERRY_IN_KERNEL void mfma_16x16x4(Values<float, 4>& d, float a, float b) {
#ifdef FERRY_HAS_MFMA
  d = as<Values<float, 4>>(__builtin_amdgcn_mfma_f32_16x16x4f32(a, b, as<Vector<float, 4>>(d), 0, 0, 0));
#endif
}

FERRY_IN_KERNEL void mfma_16x16x4(Values<double, 4>& d, double a, double b) {
#ifdef FERRY_HAS_MFMA
  d = as<Values<double, 4>>(__builtin_amdgcn_mfma_f64_16x16x4f64(a, b, as<Vector<double, 4>>(d), 0, 0, 0));
#endif
}

FERRY_IN_KERNEL void mfma_16x16x16(bf16, Values<float, 4>& d, Values<Register, 2> a, Values<Register, 2> b) {
#ifdef FERRY_HAS_MFMA
  using Operand = Vector<short, 4>;
  d = as<Values<float, 4>>(
      __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(as<Operand>(a), as<Operand>(b), as<Vector<float, 4>>(d), 0, 0, 0));
#endif
}

/// gfx90a's instruction takes subnormal halves, which are those under 6e-5, for zeros. So there they are widened.
FERRY_IN_KERNEL void mfma_16x16x16(f16, Values<float, 4>& d, Values<Register, 2> a, Values<Register, 2> b) {
#ifdef FERRY_HAS_MFMA
  const auto left = as<Vector<_Float16, 4>>(a), right = as<Vector<_Float16, 4>>(b);
#ifdef __gfx90a__
  FERRY_UNROLL_4 for (int i = 0; i < 4; ++i) mfma_16x16x4(d, float(left[i]), float(right[i]));
#else
  d = as<Values<float, 4>>(__builtin_amdgcn_mfma_f32_16x16x16f16(left, right, as<Vector<float, 4>>(d), 0, 0, 0));
#endif
#endif
}

FERRY_IN_KERNEL void wmma_16x16x16(bf16, Values<float, 8>& d, Values<Register, 8> a, Values<Register, 8> b) {
#ifdef __GFX11__
  using Operand = Vector<short, 16>;
  d = as<Values<float, 8>>(
      __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(as<Operand>(a), as<Operand>(b), as<Vector<float, 8>>(d)));
#endif
}

FERRY_IN_KERNEL void wmma_16x16x16(f16, Values<float, 8>& d, Values<Register, 8> a, Values<Register, 8> b) {
#ifdef __GFX11__
  using Operand = Vector<_Float16, 16>;
  d = as<Values<float, 8>>(
      __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as<Operand>(a), as<Operand>(b), as<Vector<float, 8>>(d)));
#endif
}

FERRY_IN_KERNEL void wmma_16x16x16(bf16, Values<float, 8>& d, Values<Register, 4> a, Values<Register, 4> b) {
#if defined(__gfx1200__) || defined(__gfx1201__)
  using Operand = Vector<short, 8>;
  d = as<Values<float, 8>>(
      __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(as<Operand>(a), as<Operand>(b), as<Vector<float, 8>>(d)));
#endif
}

FERRY_IN_KERNEL void wmma_16x16x16(f16, Values<float, 8>& d, Values<Register, 4> a, Values<Register, 4> b) {
#if defined(__gfx1200__) || defined(__gfx1201__)
  using Operand = Vector<_Float16, 8>;
  d = as<Values<float, 8>>(
      __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as<Operand>(a), as<Operand>(b), as<Vector<float, 8>>(d)));
#endif
}

#pragma GCC diagnostic pop

}  // namespace ferry::matrix
