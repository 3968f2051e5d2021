// Kernels that each use a few tile primitives. Those of one wave are the same on every architecture but for `lines`,
// the number of rows in a strip.
#pragma once

#include <ferry/types.hpp>

namespace ferry::test {

enum class TileKernel {
  product,       ///< out[16, lines] = a[16, 32] * b[lines, 32]^T, in bf16 by way of shared memory
  two_products,  ///< out[16, 4 lines] = (a[16, 32] * b[32, 32]^T) * c[32, 4 lines]
  fp8_product,   ///< out[16, lines] = a[16, 128] * b[lines, 128]^T, both OCP
  fp4_product,   ///< Likewise with e2m1 in a, and its scales in c[16, 4]
  own_mma,       ///< out[16, 17] = a[16, 64] * b[16, 64]^T in bf16, and each row's largest, by the target's Mma
  plain_mma,     ///< Likewise by multiply-adds
  rdna_mma,      ///< Likewise by RDNA 3's, in the emulator with waves of 32
  pack_bf16,     ///< `count` f32 in a as bf16
  pack_fp8,      ///< `count` f32 in a as the architecture's FP8
  ocp_to_bf16,   ///< `count` bytes in a as f32
  fp4_to_bf16,   ///< `count` codes in a, with a scale in b for every 8, as bf16
  exp2,          ///< Of `count` f32 in a
  across_lanes,  ///< Of each thread's i32 in a, the results that `LaneResults` lists
  copies,        ///< out[3, count]: a's bytes by copy_async (zeros in every third 16), load_once and load_byte
  banks,         ///< out[lane, 4]: the byte in shared memory at which each word of a strip was read
  relay,         ///< Workgroups, in the order of their tickets, each add 1 to all of the row of out before theirs
  retile,        ///< out[3, n]: a, and two copies of that by workgroups that wait for it in other tiles
  wait,          ///< out[thread] = whether flags[0] reaches `epoch` in `count` looks
  sum_in_last,   ///< Each workgroup copies its row of a to out, and the last to arrive adds them into a further row
};

/// Of the 4 waves that kernels of a whole workgroup have.
constexpr int kTileWaves = 4;

struct LaneResults {
  std::int32_t wave, shuffled, exchanged, odd_before, line_sum, line_max, wave_sum, wave_max, ticket;
};

struct TileArrays {
  void* out;
  const void *a = nullptr, *b = nullptr, *c = nullptr;
  int count = 0;
  std::uint32_t* flags = nullptr;
  std::uint32_t epoch = 0;
};

/// Runs on the GPU that holds `out`, and waits.
void run(TileKernel kernel, const TileArrays& arrays, int wave_width, int workgroups = 1);

}  // namespace ferry::test
