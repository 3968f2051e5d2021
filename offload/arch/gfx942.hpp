// The MI300 series' side of tile.hpp. Its FP8 is FNUZ: an OCP byte is worth half there, and -0 is the NaN.
#pragma once

#include "offload/arch/cdna2.hpp"

namespace ferry::tile {

constexpr float kFp8Max = 240, kOcpFactor = 2;

FERRY_DEVICE void multiply_add_fp8(Sums& sums, const Fragment (&a)[2], const Quad (&b)[2]) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    sums = amdgcn::mfma_16x16x32_fp8(half_of(b[i / 2], i % 2), half_of(a[i / 2].strip[0], i % 2), sums);
}

// A sign is kept where the magnitude carries into it.
FERRY_DEVICE Word without_minus_zero(Word bytes) {
  constexpr Word kMagnitudes = 0x7F7F7F7F;
  return bytes & (((bytes & kMagnitudes) + kMagnitudes) | kMagnitudes);
}

FERRY_DEVICE Word pack_fp8(float a, float b, float c, float d) {
  return without_minus_zero(amdgcn::cvt_pk_fp8_f32<true>(c, d, amdgcn::cvt_pk_fp8_f32<false>(a, b, 0)));
}

FERRY_DEVICE Word from_ocp(Word bytes) { return without_minus_zero(bytes); }

FERRY_DEVICE Four ocp_to_f32(Word bytes) { return fp8_to_f32(from_ocp(bytes)); }
FERRY_DEVICE Dual ocp_to_bf16(Word bytes) { return truncate_to_bf16(ocp_to_f32(bytes)); }

FERRY_DEVICE Dual fp4_to_fp8(Word codes, Dual table) {
  const auto four = [&](Word nibbles, Word signs) {
    return without_minus_zero(look_up(table, nibbles) | (signs & 0x80808080));
  };
  return interleave(four(codes, codes << 4), four(codes >> 4, codes));
}

}  // namespace ferry::tile
