// What gfx90a and gfx942 share: the 16x16x16 bf16 MFMA, 32 banks of LDS, and no instruction for bf16 or FP4 numbers.
#pragma once

#include "offload/arch/cdna.hpp"

namespace ferry::tile {

template <int kCount>
FERRY_DEVICE void multiply_add(Sums* sums, const Fragment& a, const Quad (&b)[kCount]) {
#pragma unroll
  for (int j = 0; j < 2 * kCount; ++j) {
    const int i = j % kCount, w = j / kCount * 2;
    matrix::mfma_16x16x16(bf16{}, sums[i], {{b[i].word[w], b[i].word[w + 1]}},
                          {{a.strip[0].word[w], a.strip[0].word[w + 1]}});
  }
}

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

FERRY_DEVICE Word look_up(Dual table, Word codes) {
  return amdgcn::v_perm(table.word[1], table.word[0], codes & 0x07070707);
}

FERRY_DEVICE Dual interleave(Word even, Word odd) {
  return {{amdgcn::v_perm(odd, even, 0x05010400), amdgcn::v_perm(odd, even, 0x07030602)}};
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

// LDS serves 16-byte reads to 8 lanes at a time: 4 lines of one quarter, and the next or previous 4 of its neighbour.
template <int kQuads>
constexpr int swizzle(int row) {
  return row % 8;
}
constexpr int kSwizzledQuads = 8;

constexpr int kCopyBytes = 4;
FERRY_DEVICE void copy_async(void* to, const void* from, bool valid) { copy_pieces<Word>(to, from, valid); }

}  // namespace ferry::tile
