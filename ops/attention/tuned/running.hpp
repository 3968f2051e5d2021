#pragma once

#include "ops/attention/tuned/gather.hpp"

namespace ferry::tuned::attention {

constexpr int kKeyStrips = kKeys / kLines;

/// A wave's 16 rows: their softmax over the keys so far, and kColumns of their weighted sums.
template <int kColumns>
struct Running {
  static constexpr int kValueStrips = kColumns / kLines;

  FERRY_DEVICE Running() {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) largest[s] = -kInfinity;
  }

  // Turns scores, in units of log 2, into terms of the softmax. What was summed before is scaled to the new maximum.
  FERRY_DEVICE void weigh(Sums (&scores)[kKeyStrips]) {
    float peak[kStrips], shrink[kStrips];
#pragma unroll
    for (int s = 0; s < kStrips; ++s) peak[s] = largest[s];
#pragma unroll
    for (int i = 0; i < kSums * kKeyStrips; ++i)
      peak[sum_strip(i % kSums)] = fmaxf(peak[sum_strip(i % kSums)], scores[i / kSums].value[i % kSums]);
    bool rose = false;
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      peak[s] = line_max(peak[s]);
      rose |= peak[s] > largest[s];
      shrink[s] = peak[s] > largest[s] ? quick_exp2(largest[s] - peak[s]) : 1;
      mass[s] *= shrink[s];
      largest[s] = peak[s];
      if (peak[s] == -kInfinity) peak[s] = 0;  // no key yet, and every term is 0
    }
    if (ballot(rose)) {
#pragma unroll
      for (int i = 0; i < kSums * kValueStrips; ++i) sums[i / kSums].value[i % kSums] *= shrink[sum_strip(i % kSums)];
    }
#pragma unroll
    for (int i = 0; i < kSums * kKeyStrips; ++i) {
      float& score = scores[i / kSums].value[i % kSums];
      score = quick_exp2(score - peak[sum_strip(i % kSums)]);
      mass[sum_strip(i % kSums)] += score;
    }
  }

  FERRY_DEVICE void add(const Sums (&terms)[kKeyStrips], const bf16* values) {
#pragma unroll
    for (int key = 0; key < kKeys; key += kStripColumns) {
      const Fragment weights = to_fragment(terms + key / kLines);
#pragma unroll
      for (int c = 0; c < kValueStrips; c += 4) {
        Quad columns[4];
        load_transposed(values + key * kRowStride + c * kLines, kRowStride, columns);
        multiply_add_each<4>(sums + c, weights, [&](int j) { return columns[j]; });
      }
    }
  }

  FERRY_DEVICE void write(const Results& results, int first_row, int rows, int part, int stride = kRank) const {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      const float total = line_sum(mass[s]), inverse = total == 0 ? 0 : 1 / total;
      const int row = first_row + s * kLines + line();
      if (row >= rows) continue;
      if (results.lse && part == 0 && line_lane() == 0) results.lse[row] = (largest[s] + log2f(total)) * kLn2;
      auto* out = reinterpret_cast<Word*>(results.out + row * stride + part * kColumns);
#pragma unroll
      for (int i = 0; i < kSums / 2 * kValueStrips; ++i) {
        const Neighbours pair = transposed_pair(sums + i / kPairs * 4, i % kPairs);
        if (pair.strip == s)
          out[(i / kPairs * 4 * kLines + pair.column) / 2] = pack_bf16(pair.first * inverse, pair.second * inverse);
      }
    }
  }

  float largest[kStrips], mass[kStrips] = {};
  Sums sums[kValueStrips] = {};
};

}  // namespace ferry::tuned::attention
