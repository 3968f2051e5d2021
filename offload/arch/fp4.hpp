// MXFP4 times FP8, 128 columns at a time. Each lane of a line holds one block of 32 codes, and its scale.
//
//   Fp4Fragment{codes, scales}.multiply_add(sums, b)   sums += the fragment * b^T
//   fp4_partner(half, line_lane)                       which 16 of the 128 columns a lane's b[half] holds
//
// A GPU with no such instruction makes FP8 of the codes, relative to the largest scale in a line. That is exact
// for a block whose scale is within 2^14 of it; the weights of others move by at most 2^-16 of that scale.
#pragma once

#include "offload/arch/tile.hpp"

#ifndef FERRY_MULTIPLIES_FP4
namespace ferry::tile {

constexpr int fp4_partner(int half, int line_lane) { return 2 * line_lane + half; }

/// kBlocks of each of a lane's rows as FP8, and the factor that the row's line shares.
template <int kBlocks>
struct Fp4AsFp8 {
  FERRY_DEVICE Fp4AsFp8(const Fragment* codes, const Word (*scales)[kStrips]) {
    constexpr float kLift = 64 / kOcpFactor;  // 6 times this is the most that FP8 holds
    Word below[kStrips][kBlocks], furthest = 0;
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      Word largest = 0;
      bool counts[kBlocks];
#pragma unroll
      for (int b = 0; b < kBlocks; ++b) {
        // The scale of a block of zeros may be anything, and counts only if it is NaN.
        const Word* words = codes[b].strip[s].word;
        counts[b] = ((words[0] | words[1] | words[2] | words[3]) & 0x77777777) != 0 || scales[b][s] == 255;
        largest = greater(largest, counts[b] ? scales[b][s] : 0);
      }
      largest = line_max(largest);
      factors[s] = from_e8m0(largest) * (1 / kLift);
#pragma unroll
      for (int b = 0; b < kBlocks; ++b) {
        below[s][b] = counts[b] ? largest - scales[b][s] : 0;
        furthest = greater(furthest, below[s][b]);
      }
    }

    // While all entries are normal numbers, halving them takes 8 from each code.
    Dual tables[kStrips * kBlocks];
#pragma unroll
    for (int j = 0; j < kStrips * kBlocks; ++j) {
      const Word halvings = below[j / kBlocks][j % kBlocks];
      tables[j] = {{0x6C686000 - halvings * 0x08080800, 0x7C787470 - halvings * 0x08080808}};
    }
    if (ballot(furthest > 11)) {
#pragma unroll
      for (int j = 0; j < kStrips * kBlocks; ++j) {
        const float one = kLift * power_of_two(-int(lesser(below[j / kBlocks][j % kBlocks], 32U)));
        tables[j] = {{pack_fp8(0, one / 2, one, 1.5f * one), pack_fp8(2 * one, 3 * one, 4 * one, 6 * one)}};
      }
    }
#pragma unroll
    for (int j = 0; j < 4 * kStrips * kBlocks; ++j) {
      const int w = j % 4, b = j / 4 % kBlocks, s = j / 4 / kBlocks;
      const Dual eight = fp4_to_fp8(codes[b].strip[s].word[w], tables[j / 4]);
      values[2 * b + w / 2].strip[s].word[w % 2 * 2] = eight.word[0];
      values[2 * b + w / 2].strip[s].word[w % 2 * 2 + 1] = eight.word[1];
    }
  }

  Fragment values[2 * kBlocks];
  float factors[kStrips];
};

class Fp4Fragment {
 public:
  FERRY_DEVICE Fp4Fragment(const Fragment& codes, const Word (&scales)[kStrips]) : converted_(&codes, &scales) {}

  FERRY_DEVICE void multiply_add(Sums& sums, const Quad (&b)[2]) const {
    Sums part{};
    multiply_add_fp8(part, converted_.values, b);
#pragma unroll
    for (int r = 0; r < 4; ++r) sums.value[r] += part.value[r] * converted_.factors[sum_strip(r)];
  }

 private:
  Fp4AsFp8<1> converted_;
};

}  // namespace ferry::tile
#endif
