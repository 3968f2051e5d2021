// A resident product's x that is yet to be merged: MLA's results over disjoint sets of keys. That saves a stage.
#pragma once

#include "ops/attention/tuned/merger.hpp"
#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

/// The waves of a token share its columns. Where that leaves lanes over, they share the parts.
FERRY_DEVICE void stage_merged(const Product& p, const Item& item) {
  constexpr int kBatch = 8, kQuads = packed::kRank / 8;
  const int token = wave_index() & ((1 << p.tile_shift) - 1), own_quads = kQuads / kWaves << p.tile_shift;
  const int abreast = lesser(own_quads, kWaveWidth), groups = kWaveWidth / abreast, group = lane() / abreast;
  if (token >= item.tokens) return;
  const int row = (item.first_token + token) * p.batches + item.batch, step = p.tokens * p.batches;
#pragma unroll 1
  for (int done = 0; done < own_quads; done += abreast) {
    const int quad = (wave_index() >> p.tile_shift) * own_quads + done + (lane() & (abreast - 1));
    tuned::attention::Mixture<1> mixture;
#pragma unroll 1
    for (int first = 0; first < p.parts; first += kBatch * groups) {
      float lse[kBatch], peak = -kInfinity;
      Quad values[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int at = lesser(first + i * groups + group, p.parts - 1) * step + row;
        lse[i] = p.part_lse[at], values[i] = reinterpret_cast<const Quad*>(p.x)[at * kQuads + quad];
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) peak = fmaxf(peak, lse[i]);
#pragma unroll 1
      for (int mask = abreast; mask < kWaveWidth; mask *= 2) peak = fmaxf(peak, shuffle_xor(peak, mask));
      mixture.raise(peak);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float weight = first + i * groups + group < p.parts && lse[i] != -kInfinity ? mixture.weight(lse[i]) : 0;
        mixture.mass += weight;
#pragma unroll
        for (int w = 0; w < 4; ++w) {
          mixture.sums[2 * w] += weight * float_of(values[i].word[w] << 16);
          mixture.sums[2 * w + 1] += weight * float_of(values[i].word[w] & 0xFFFF0000);
        }
      }
    }
#pragma unroll 1
    for (int mask = abreast; mask < kWaveWidth; mask *= 2) {
      mixture.mass += shuffle_xor(mixture.mass, mask);
#pragma unroll
      for (float& sum : mixture.sums) sum += shuffle_xor(sum, mask);
    }
    const float inverse = mixture.mass == 0 ? 0 : quick_reciprocal(mixture.mass);
    Quad merged;
#pragma unroll
    for (int w = 0; w < 4; ++w)
      merged.word[w] = pack_bf16(mixture.sums[2 * w] * inverse, mixture.sums[2 * w + 1] * inverse);
    if (group == 0) ProductShared::get().x_of(p, token)[quad] = merged;
  }
}

}  // namespace ferry::resident
