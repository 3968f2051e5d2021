// Matrix instructions, D = A x B + C, on the registers of one lane. All lanes of the wave must call them.
#pragma once

#include "tests/emulator/models/numbers.hpp"

namespace ferry::emulator {

template <int kCount>
using Registers = std::array<std::uint32_t, kCount>;

/// An MFMA whose result is a square of kSide. With a side of 4 there are 16 such products, and with a depth of 128
/// there are scales. Sums are f32, or i32 for i8.
template <int kSide, int kDepth, Element kA, Element kB = kA>
struct Mfma {
  static constexpr int kBlocks = kSide == 4 ? 16 : 1, kElements = kBlocks * kSide * kDepth / 64;
  using A = Registers<kElements * width_of(kA) / 32>;
  using B = Registers<kElements * width_of(kB) / 32>;
  using D = Registers<kBlocks * kSide * kSide / 64>;

  /// The scales are in their words' low bytes.
  static D run(A a, B b, D c, std::uint32_t scale_a = 127, std::uint32_t scale_b = 127);
};

/// RDNA's WMMA of 16 x 16 x 16, in a wave of 32. On RDNA 3, lanes 16 apart must have the same operands.
template <Element kElement, int kGeneration>
struct Wmma {
  using A = Registers<kGeneration == 3 ? 8 : 4>;
  using B = A;
  using D = Registers<8>;

  static D run(A a, B b, D c);
};

/// mma.sync.aligned.m16n8k*.row.col.f32, with a depth of 16 for f16 and bf16, and 32 for e4m3.
template <Element kElement>
Registers<4> mma_sync(Registers<4> a, Registers<2> b, Registers<4> c);

/// The MFMA of 16 x 16 x 4 in float or double.
template <class Real>
std::array<Real, 4> wide_mfma(Real a, Real b, std::array<Real, 4> c);

/// mma.sync.aligned.m16n8k8.row.col.f64.
std::array<double, 4> mma_sync_f64(std::array<double, 4> a, std::array<double, 2> b, std::array<double, 4> c);

}  // namespace ferry::emulator
