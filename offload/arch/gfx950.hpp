// The MI350 series' side of tile.hpp: OCP FP8, instructions for bf16 and FP4 numbers, and 64 banks of LDS.
#pragma once

#define FERRY_MULTIPLIES_FP4

#include "offload/arch/cdna.hpp"

namespace ferry::tile {

constexpr float kFp8Max = 448, kOcpFactor = 1;
constexpr int kE4m3 = 0, kE2m1 = 4;  // formats of the scaled instruction
constexpr Word kScaleOfOne = 127;

template <int kCount>
FERRY_DEVICE void multiply_add(Sums* sums, const Fragment& a, const Quad (&b)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] = amdgcn::mfma_16x16x32_bf16(b[i], a.strip[0], sums[i]);
}

FERRY_DEVICE void multiply_add_fp8(Sums& sums, const Fragment (&a)[2], const Quad (&b)[2]) {
  sums = amdgcn::mfma_scale_16x16x128<kE4m3, kE4m3>(b, {a[0].strip[0], a[1].strip[0]}, sums, kScaleOfOne, kScaleOfOne);
}

// See fp4.hpp. The instruction pairs a lane's block with FP8 values that other lanes hold.
constexpr int fp4_partner(int half, int line_lane) { return 4 * half + line_lane; }

class Fp4Fragment {
 public:
  FERRY_DEVICE Fp4Fragment(const Fragment& codes, const Word (&scales)[kStrips])
      : codes_(codes.strip[0]), scale_(scales[0]) {}

  FERRY_DEVICE void multiply_add(Sums& sums, const Quad (&b)[2]) const {
    sums = amdgcn::mfma_scale_16x16x128<kE4m3, kE2m1>(b, {codes_, {}}, sums, kScaleOfOne, scale_);
  }

 private:
  Quad codes_;
  Word scale_;
};

FERRY_DEVICE Word pack_bf16(float low, float high) { return amdgcn::cvt_pk_bf16_f32(low, high); }
FERRY_DEVICE Word pack_fp8(float a, float b, float c, float d) {
  return amdgcn::cvt_pk_fp8_f32<true>(c, d, amdgcn::cvt_pk_fp8_f32<false>(a, b, 0));
}
FERRY_DEVICE Word from_ocp(Word bytes) { return bytes; }

FERRY_DEVICE Four ocp_to_f32(Word bytes) { return fp8_to_f32(bytes); }
FERRY_DEVICE Dual ocp_to_bf16(Word bytes) {
  return {{amdgcn::cvt_scalef32_pk_bf16_fp8<false>(bytes, 1), amdgcn::cvt_scalef32_pk_bf16_fp8<true>(bytes, 1)}};
}

template <bool kQuick>
FERRY_DEVICE float fp4_scale(Word byte) {
  return from_e8m0(byte);
}

FERRY_DEVICE Quad fp4_to_bf16(Word codes, float scale) {
  return {{amdgcn::cvt_scalef32_pk_bf16_fp4<0>(codes, scale), amdgcn::cvt_scalef32_pk_bf16_fp4<1>(codes, scale),
           amdgcn::cvt_scalef32_pk_bf16_fp4<2>(codes, scale), amdgcn::cvt_scalef32_pk_bf16_fp4<3>(codes, scale)}};
}

// LDS serves 16-byte reads to 16 lanes at a time: lines 4 to 11 of one quarter, and the other lines of its neighbour.
template <int kQuads>
constexpr int swizzle(int row) {
  return kQuads >= 16 ? row % 16 : row / 2 % 8;
}
constexpr int kSwizzledQuads = 16;

constexpr int kCopyBytes = 16;
FERRY_DEVICE void copy_async(void* to, const void* from, bool valid) { copy_pieces<Quad>(to, from, valid); }

}  // namespace ferry::tile
