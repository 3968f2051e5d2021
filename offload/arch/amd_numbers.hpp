// Narrow numbers on those of AMD's GPUs that have no instruction for them. It follows amd.hpp.
#pragma once

namespace ferry::tile {

FERRY_DEVICE Word pack_bf16(float low, float high) { return to_bf16(low) | Word{to_bf16(high)} << 16; }

/// The low and the high bytes of the eight magnitudes in bf16, each times the scale.
struct Fp4Scale {
  Dual low, high;
};

template <bool kQuick>
FERRY_DEVICE Fp4Scale fp4_scale(Word byte) {
  const float scale = from_e8m0(byte);
  Fp4Scale table;
#pragma unroll
  for (int w = 0; w < 2; ++w) {
    const auto pair = [&](int code) {
      return amdgcn::v_perm(bits_of(from_e2m1(code + 1) * scale), bits_of(from_e2m1(code) * scale), 0x07030602);
    };
    const Word first = pair(4 * w), second = pair(4 * w + 2);
    table.low.word[w] = low_halves(first, second);
    table.high.word[w] = high_halves(first, second);
  }
  return table;
}

FERRY_DEVICE Quad fp4_to_bf16(Word codes, const Fp4Scale& scale) {
  const Dual spread = interleave(codes, codes >> 4);  // a code in the low half of each byte
  Quad values;
#pragma unroll
  for (int w = 0; w < 2; ++w) {
    const Word four = spread.word[w];
    const Dual pairs = interleave(look_up(scale.low, four), look_up(scale.high, four) | (four << 4 & 0x80808080));
    values.word[2 * w] = pairs.word[0];
    values.word[2 * w + 1] = pairs.word[1];
  }
  return values;
}

FERRY_DEVICE float high_f16(Word pair) { return amdgcn::cvt_f32_f16(pair >> 16); }

#ifdef FERRY_LACKS_FP8
constexpr float kFp8Max = 448, kOcpFactor = 256;

// An f16 has one more bit of exponent. Its subnormals widen exactly, where the bf16 products might flush their own.
FERRY_DEVICE Four ocp_to_f32(Word bytes) {
  const auto upper = [](Word pairs) { return amdgcn::pk_ashrrev_i16(pairs, 1) & 0xBF80BF80; };
  const Word even = upper(bytes << 8), odd = upper(bytes);
  return {{low_f16(even), low_f16(odd), high_f16(even), high_f16(odd)}};
}
FERRY_DEVICE Dual ocp_to_bf16(Word bytes) { return truncate_to_bf16(ocp_to_f32(bytes)); }
#endif

}  // namespace ferry::tile
