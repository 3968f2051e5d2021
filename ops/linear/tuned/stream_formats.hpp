// How the streaming product multiplies each pair of formats, named for the bits of x and of the weights.
//
// A stage is kLoads strips, of which a lane has its Quads. Weights stay in the checkpoint's order, so the lane needs
// the x of the same columns: `source(i, line_lane)` is where its i-th Quad lies in x's row.
#pragma once

#include "offload/arch/fp4.hpp"

namespace ferry::tuned::format {

using namespace tile;

constexpr int kStageBytes = 128, kLoads = kStageBytes / kStripBytes;

/// A lane's weights of one stage, for a wave's two fragments. FP8 has one scale for all loads, and MXFP4 one each.
struct Raw {
  Fragment values[2][kLoads];
  Word scales[2][kLoads][kStrips];
};

enum class Scales { none, f32, e8m0 };

template <int kInputBits_, int kWeightBits_>
struct Widths {
  static constexpr int kInputBits = kInputBits_, kWeightBits = kWeightBits_;
  static constexpr int kQuadsALoad = kInputBits / kWeightBits;
  static constexpr Scales kScales = kWeightBits == 16 ? Scales::none : kWeightBits == 8 ? Scales::f32 : Scales::e8m0;
  static constexpr int source(int i, int line_lane) {
    return (i / kQuadsALoad * kLineLanes + line_lane) * kQuadsALoad + i % kQuadsALoad;
  }
};

/// sums[m] += weights(m, i) * x(i)^T in bf16, over the lane's first kQuads, for each strip of tokens.
template <int kTokenStrips, int kQuads, class MakeWeights, class Inputs>
FERRY_DEVICE void multiply_bf16(auto& sums, MakeWeights weights, const Inputs& x) {
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    Quad tokens[kTokenStrips];
#pragma unroll
    for (int t = 0; t < kTokenStrips; ++t) tokens[t] = x(t, i);
#pragma unroll
    for (int m = 0; m < 2; ++m) {
      Fragment fragment;
#pragma unroll
      for (int s = 0; s < kStrips; ++s) fragment.strip[s] = weights(m, s, i);
      multiply_add(sums[m], fragment, tokens);
    }
  }
}

template <int kTokenStrips>
FERRY_DEVICE void add_scaled(auto& sums, const Sums (&block)[2][kTokenStrips], const Raw& raw) {
#pragma unroll
  for (int j = 0; j < 2 * kSums * kTokenStrips; ++j) {
    const int m = j / kSums % 2, t = j / kSums / 2, r = j % kSums;
    sums[m][t].value[r] += block[m][t].value[r] * (float_of(raw.scales[m][0][sum_strip(r)]) * kOcpFactor);
  }
}

struct A16W16 : Widths<16, 16> {
  template <int kTokenStrips, class Inputs>
  static FERRY_DEVICE void multiply(auto& sums, const Raw& raw, const Inputs& x) {
    const auto weights = [&](int m, int s, int i) { return raw.values[m][i].strip[s]; };
    multiply_bf16<kTokenStrips, kLoads>(sums, weights, x);
  }
};

struct A16W8 : Widths<16, 8> {
  template <int kTokenStrips, class Inputs>
  static FERRY_DEVICE void multiply(auto& sums, const Raw& raw, const Inputs& x) {
    const auto weights = [&](int m, int s, int i) { return ocp_to_bf16(raw.values[m][i / 2].strip[s], i % 2); };
    Sums block[2][kTokenStrips] = {};
    multiply_bf16<kTokenStrips, 2 * kLoads>(block, weights, x);
    add_scaled(sums, block, raw);
  }
};

/// The lanes of a line hold different blocks, so the scale goes on the weights.
struct A16W4 : Widths<16, 4> {
  template <int kTokenStrips, class Inputs>
  static FERRY_DEVICE void multiply(auto& sums, const Raw& raw, const Inputs& x) {
    if constexpr (kQuickFp4Scales < 255) {
      Word largest = 0;
#pragma unroll
      for (int j = 0; j < 2 * kLoads * kStrips; ++j)
        largest = greater(largest, raw.scales[j % 2][j / 2 % kLoads][j / 2 / kLoads]);
      if (ballot(largest > kQuickFp4Scales)) return multiply_with<kTokenStrips, false>(sums, raw, x);
    }
    multiply_with<kTokenStrips, true>(sums, raw, x);
  }

  template <int kTokenStrips, bool kQuick, class Inputs>
  static FERRY_DEVICE void multiply_with(auto& sums, const Raw& raw, const Inputs& x) {
    const auto weights = [&](int m, int s, int i) {
      return fp4_to_bf16(raw.values[m][i / 4].strip[s].word[i % 4], fp4_scale<kQuick>(raw.scales[m][i / 4][s]));
    };
    multiply_bf16<kTokenStrips, 4 * kLoads>(sums, weights, x);
  }
};

struct A8W8 : Widths<8, 8> {
  template <int kTokenStrips, class Inputs>
  static FERRY_DEVICE void multiply(auto& sums, Raw raw, const Inputs& x) {
#pragma unroll
    for (int j = 0; j < 16 * kStrips; ++j) {
      Word& bytes = raw.values[j % 2][j / 2 % 2].strip[j / 16].word[j / 4 % 4];
      bytes = from_ocp(bytes);
    }
    Sums block[2][kTokenStrips] = {};
#pragma unroll
    for (int t = 0; t < kTokenStrips; ++t) {
      const Quad tokens[2] = {x(t, 0), x(t, 1)};
#pragma unroll
      for (int m = 0; m < 2; ++m) multiply_add_fp8(block[m][t], {raw.values[m][0], raw.values[m][1]}, tokens);
    }
    add_scaled(sums, block, raw);
  }
};

struct A8W4 : Widths<8, 4> {
  static constexpr int source(int i, int line_lane) { return i / 2 * 8 + fp4_partner(i % 2, line_lane); }

  template <int kTokenStrips, class Inputs>
  static FERRY_DEVICE void multiply(auto& sums, const Raw& raw, const Inputs& x) {
#pragma unroll
    for (int l = 0; l < kLoads; ++l) {
      const Fp4Fragment weights[2] = {{raw.values[0][l], raw.scales[0][l]}, {raw.values[1][l], raw.scales[1][l]}};
#pragma unroll
      for (int t = 0; t < kTokenStrips; ++t) {
        const Quad tokens[2] = {x(t, 2 * l), x(t, 2 * l + 1)};
#pragma unroll
        for (int m = 0; m < 2; ++m) weights[m].multiply_add(sums[m][t], tokens);
      }
    }
  }
};

}  // namespace ferry::tuned::format
