// A wave's part in `pooled::Heads`. A lane has every kWaveWidth-th four of a head, so only its last can be turned.
#pragma once

#include "offload/arch/tile.hpp"
#include "ops/common/turn.hpp"
#include "ops/pooled/jobs.hpp"

namespace ferry::tuned {

class HeadTurner {
 public:
  static constexpr int kFours = packed::kRank / 4 / tile::kWaveWidth;
  static FERRY_DEVICE int column(int four) { return 4 * (four * tile::kWaveWidth + tile::lane()); }

  FERRY_DEVICE HeadTurner(const pooled::Heads& p, int token)
      : first_pair_((column(kFours - 1) - packed::kRank + p.rotary) / 2) {
    const float frequency = tile::lane() < p.rotary / 2 ? p.frequencies[tile::lane()] : 0;
    const Turn turn{p.position(token), frequency, p.magnitude, Pairing::interleaved, 0, 0};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int pair = greater(first_pair_ + i, 0);
      cosines_[i] = tile::shuffle(turn.cosine, pair), sines_[i] = tile::shuffle(turn.sine, pair);
    }
  }

  /// Squares that overflow give NaN, and not zeros.
  static FERRY_DEVICE float norm(const pooled::Heads& p, const Dual (&fours)[kFours]) {
    float squares = 0;
#pragma unroll
    for (const Dual& four : fours) {
#pragma unroll
      for (const float value : tile::widened(four).value) squares += value * value;
    }
    squares = tile::wave_sum(squares);
    return tile::quick_rsqrt(squares * (1.0f / packed::kRank) + p.eps) + 0 * squares;
  }

  FERRY_DEVICE Dual finished(Four four, float factor, bool is_last) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float a = four.value[2 * i] * factor, b = four.value[2 * i + 1] * factor;
      const bool turns = is_last && first_pair_ + i >= 0;
      four.value[2 * i] = turns ? a * cosines_[i] - b * sines_[i] : a;
      four.value[2 * i + 1] = turns ? a * sines_[i] + b * cosines_[i] : b;
    }
    return tile::rounded(four);
  }

  /// Calls `store(column, four)` for the head and its padding.
  template <class Store>
  FERRY_DEVICE void write(const pooled::Heads& p, const Dual (&fours)[kFours], float factor, Store store) const {
#pragma unroll
    for (int i = 0; i < kFours; ++i) store(column(i), finished(tile::widened(fours[i]), factor, i == kFours - 1));
    if (column(kFours) < p.padded) store(column(kFours), Dual{});
  }

 private:
  int first_pair_;
  float cosines_[2], sines_[2];
};

}  // namespace ferry::tuned
