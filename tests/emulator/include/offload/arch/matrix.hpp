// Takes the place of offload/arch/matrix.hpp.
#pragma once

#include "offload/numbers.hpp"
#include "tests/emulator/models/matrix.hpp"

#define FERRY_EMULATES_MATRIX_UNITS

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

FERRY_IN_KERNEL void mma_m16n8k16(bf16, Four& d, Values<Register, 4> a, Values<Register, 2> b) {
  d = __builtin_bit_cast(Four, emulator::mma_sync<Element::bf16>(registers(a), registers(b), registers(d)));
}

FERRY_IN_KERNEL void mfma_16x16x16(bf16, Four& d, Values<Register, 2> a, Values<Register, 2> b) {
#ifdef __gfx90a__
  using Model = emulator::Mfma<16, 16, Element::bf16_flushed>;
#else
  using Model = emulator::Mfma<16, 16, Element::bf16>;
#endif
  d = __builtin_bit_cast(Four, Model::run(registers(a), registers(b), registers(d)));
}

FERRY_IN_KERNEL void wmma_16x16x16(bf16, Eight& d, Values<Register, 8> a, Values<Register, 8> b) {
  d = __builtin_bit_cast(Eight, emulator::Wmma<Element::bf16>::run(registers(a), registers(b), registers(d)));
}

}  // namespace ferry::matrix
