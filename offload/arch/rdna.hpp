// The Radeons' side of tile.hpp, in waves of 32. Nothing goes straight to LDS there, and FP8 is not multiplied.
#pragma once

#include <type_traits>

#define FERRY_LACKS_FP8

namespace ferry::tile {
/// RDNA 2 has no matrix instruction, and borrows a layout.
using Mma = std::conditional_t<kTarget.rdna == 3, mma::Rdna3<bf16>, mma::Rdna4<bf16>>;
}  // namespace ferry::tile

// clang-format off
#include "offload/arch/amd.hpp"
#include "offload/arch/amd_numbers.hpp"
// clang-format on

namespace ferry::tile {

/// RDNA 3 wants all of a row in both of its lanes.
FERRY_DEVICE matrix::Values<Word, 8> whole_row(const Quad& own) {
  const Quad other = amdgcn::permlanex16(own);
  const bool upper = amdgcn::mbcnt_lo() >= 16;
  matrix::Values<Word, 8> row;
#pragma unroll
  for (int w = 0; w < 4; ++w) {
    row.value[w] = upper ? other.word[w] : own.word[w];
    row.value[4 + w] = upper ? own.word[w] : other.word[w];
  }
  return row;
}

template <int kCount>
FERRY_DEVICE void multiply_add(Sums* sums, const Fragment& a, const Quad (&b)[kCount]) {
  const auto operand = [](const auto& quad) {
    if constexpr (kTarget.rdna == 2) {
      return amdgcn::permlanex16(quad);  // the other half of the depth
    } else if constexpr (kTarget.rdna == 3) {
      return whole_row(quad);
    } else {
      return __builtin_bit_cast(Mma::Run, quad);
    }
  };
  const auto left = operand(a.strip[0]);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kTarget.rdna == 2) {
      amdgcn::row_dots(sums[i], a.strip[0], b[i]);
      amdgcn::row_dots(sums[i], left, operand(b[i]));
    } else {
      matrix::wmma_16x16x16(bf16{}, sums[i], operand(b[i]), left);
    }
    amdgcn::sched_barrier();  // or LLVM prepares many operands ahead, and spills
  }
}

// LDS is taken to serve 16-byte reads to 8 neighbouring lanes at a time.
template <int kQuads>
constexpr int swizzle(int row) {
  return row % 8;
}
constexpr int kSwizzledQuads = 8;

constexpr int kCopyBytes = 16;
FERRY_DEVICE void copy_async(void* to, const void* from, bool valid) {
  Quad quad = *static_cast<const Quad*>(from);
#pragma unroll
  for (Word& word : quad.word) word = valid ? word : 0;
  static_cast<Quad*>(to)[lane()] = quad;
}

}  // namespace ferry::tile
