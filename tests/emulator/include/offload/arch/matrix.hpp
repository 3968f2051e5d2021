// Takes the place of offload/arch/matrix.hpp.
#pragma once

#include <bit>

#include "offload/numbers.hpp"
#include "tests/emulator/models/lanes.hpp"
#include "tests/emulator/models/matrix.hpp"

#define FERRY_EMULATES_MATRIX_UNITS
#ifdef __GFX9__
#define FERRY_HAS_MFMA
#endif

namespace ferry::matrix {

using emulator::Element;
using Register = std::uint32_t;

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Values {
  T value[kCount];
};

template <class T, int kCount>
FERRY_IN_KERNEL auto registers(Values<T, kCount> values) {
  return __builtin_bit_cast(emulator::Registers<sizeof values / 4>, values);
}

using Four = Values<float, 4>;
using Eight = Values<float, 8>;

template <class T>
constexpr Element kElement = std::is_same_v<T, f16> ? Element::f16 : Element::bf16;

template <class T, int kCount>
FERRY_IN_KERNEL auto numbers(Values<T, kCount> values) {
  return __builtin_bit_cast(std::array<T, kCount>, values);
}

template <class T>
FERRY_IN_KERNEL void mma_m16n8k16(T, Four& d, Values<Register, 4> a, Values<Register, 2> b) {
  d = __builtin_bit_cast(Four, emulator::mma_sync<kElement<T>>(registers(a), registers(b), registers(d)));
}

FERRY_IN_KERNEL void mma_m16n8k8(Values<double, 4>& d, Values<double, 4> a, Values<double, 2> b) {
  d = std::bit_cast<Values<double, 4>>(emulator::mma_sync_f64(numbers(a), numbers(b), numbers(d)));
}

FERRY_IN_KERNEL Values<Register, 4> load_matrices(const void* row) {
  return std::bit_cast<Values<Register, 4>>(emulator::ldmatrix(row, false));
}

template <class Real>
FERRY_IN_KERNEL void mfma_16x16x4(Values<Real, 4>& d, Real a, Real b) {
  d = std::bit_cast<Values<Real, 4>>(emulator::wide_mfma(a, b, numbers(d)));
}

template <class T>
FERRY_IN_KERNEL void mfma_16x16x16(T, Four& d, Values<Register, 2> a, Values<Register, 2> b) {
#ifdef __gfx90a__
  using Model = emulator::Mfma<16, 16, kElement<T> == Element::bf16 ? Element::bf16_flushed : Element::f16>;
#else
  using Model = emulator::Mfma<16, 16, kElement<T>>;
#endif
  d = __builtin_bit_cast(Four, Model::run(registers(a), registers(b), registers(d)));
}

template <class T, int kWords>
FERRY_IN_KERNEL void wmma_16x16x16(T, Eight& d, Values<Register, kWords> a, Values<Register, kWords> b) {
  using Model = emulator::Wmma<kElement<T>, kWords == 8 ? 3 : 4>;
  d = __builtin_bit_cast(Eight, Model::run(registers(a), registers(b), registers(d)));
}

}  // namespace ferry::matrix
