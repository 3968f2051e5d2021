// What gfx90a and gfx942 share: the 16x16x16 bf16 MFMA, and 32 banks of LDS.
#pragma once

// clang-format off
#include "offload/arch/cdna.hpp"
#include "offload/arch/amd_numbers.hpp"
// clang-format on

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

// LDS serves 16-byte reads to 8 lanes at a time: 4 lines of one quarter, and the next or previous 4 of its neighbour.
template <int kQuads>
constexpr int swizzle(int row) {
  return row % 8;
}
constexpr int kSwizzledQuads = 8;

constexpr int kCopyBytes = 4;
FERRY_DEVICE void copy_async(void* to, const void* from, bool valid) { copy_pieces<Word>(to, from, valid); }

}  // namespace ferry::tile
