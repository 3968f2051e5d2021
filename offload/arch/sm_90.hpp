// Hopper's and Blackwell's side of tile.hpp.
#pragma once

#include "offload/arch/nvidia.hpp"

namespace ferry::tile {

FERRY_DEVICE Word multiply_pairs(Word a, Word b) { return ptx::mul_bf16x2(a, b); }

FERRY_DEVICE void multiply_add_fp8(Sums& sums, const Fragment (&a)[2], const Quad (&b)[2]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int w = i % 2 * 2;
    const Word *upper = a[i / 2].strip[0].word, *lower = a[i / 2].strip[1].word, *right = b[i / 2].word;
    ptx::mma_m16n8k32_e4m3(sums, upper[w], lower[w], upper[w + 1], lower[w + 1], right[w], right[w + 1]);
  }
}

FERRY_DEVICE Word pack_fp8(float a, float b, float c, float d) {
  return ptx::cvt_e4m3x2(b, a) | Word{ptx::cvt_e4m3x2(d, c)} << 16;
}
FERRY_DEVICE Word from_ocp(Word bytes) { return bytes; }

FERRY_DEVICE Dual fp4_to_fp8(Word codes, Dual table) {
  const Word magnitudes = codes & 0x77777777;
  const auto four = [&](Word nibbles, Word signs) {
    return ptx::prmt(table.word[0], table.word[1], nibbles) | (ptx::prmt(codes << 4, codes, signs) & 0x80808080);
  };
  return {{four(magnitudes, 0x5140), four(magnitudes >> 16, 0x7362)}};
}

FERRY_DEVICE void begin_kernel() {
  ptx::griddepcontrol_wait();
  ptx::griddepcontrol_launch_dependents();
}

FERRY_DEVICE void acquire() { ptx::fence_acquire_gpu(); }

}  // namespace ferry::tile
