// The matrix instructions behind mma.hpp, one function each: d += a * b, in the hardware's own order of operands. They
// serve HIP and OpenMP alike, and are empty in a pass for another target. The emulator replaces this file.
#pragma once

#include "offload/numbers.hpp"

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

FERRY_IN_KERNEL void mma_m16n8k16(bf16, Values<float, 4>& d, Values<Register, 4> a, Values<Register, 2> b) {
#ifdef __CUDA_ARCH__
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(d.value[0]), "+f"(d.value[1]), "+f"(d.value[2]), "+f"(d.value[3])
      : "r"(a.value[0]), "r"(a.value[1]), "r"(a.value[2]), "r"(a.value[3]), "r"(b.value[0]), "r"(b.value[1]));
#endif
}

FERRY_IN_KERNEL void mfma_16x16x16(bf16, Values<float, 4>& d, Values<Register, 2> a, Values<Register, 2> b) {
#ifdef __GFX9__
  using Operand = Vector<short, 4>;
  d = as<Values<float, 4>>(
      __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(as<Operand>(a), as<Operand>(b), as<Vector<float, 4>>(d), 0, 0, 0));
#endif
}

FERRY_IN_KERNEL void wmma_16x16x16(bf16, Values<float, 8>& d, Values<Register, 8> a, Values<Register, 8> b) {
#ifdef __GFX11__
  using Operand = Vector<short, 16>;
  d = as<Values<float, 8>>(
      __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(as<Operand>(a), as<Operand>(b), as<Vector<float, 8>>(d)));
#endif
}

#pragma GCC diagnostic pop

}  // namespace ferry::matrix
