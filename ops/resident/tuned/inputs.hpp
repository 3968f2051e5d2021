// Brings a chunk of a resident product's x into shared memory.
#pragma once

#include "ops/resident/tuned/items.hpp"
#include "ops/resident/tuned/mirrors.hpp"

namespace ferry::resident {

/// A wave's part: every so many fours of one token's values. The gain is a weight, and is loaded before the wait. The
/// norm's scale is known only after the last chunk, and goes on the sums.
class Inputs {
 public:
  FERRY_DEVICE Inputs(const Product& p, const Item& item, const Chunk& chunk) : shift_(p.width_shift), gain_(p.gain) {
    const int begin = chunk.first.column(p), token = wave_index() & ((1 << p.tile_shift) - 1);
    const int own = (wave_index() >> p.tile_shift) * kWaveWidth + lane(), within = own / 2 & ((8 << shift_) - 1);
    step_shift_ = __builtin_ctz(kThreads) - p.tile_shift;
    const int fours = token < item.tokens ? (chunk.end.column(p) - begin) / 4 : 0;
    left_ = (fours - own + (1 << step_shift_) - 1) >> step_shift_;
    column_ = begin + 4 * own + 8 * ((within % 8 << shift_) + within / 8 - within);
    row_ = (item.first_token + token) * p.x_stride + item.batch * p.x_batch_stride;
    to_ = reinterpret_cast<Dual*>(ProductShared::get().x_of(p, token)) + own;
    if (gain_) load(gain_, gains_);
  }

  template <class Place>
  FERRY_DEVICE void stage(const Product& p, float& squares, const Place& place) {
    const Mirrored input = place.stage().inputs[0];
    const Word tag = place.tag(input.stage);
#pragma unroll 1
    for (int most; (most = uniform(shuffle(left_, 0))) > 0;) {
      Dual fours[kBatch] = {};
      if (input.words) {
        const Word* words = input.words + (row_ + column_);
        await_fours(fours, left_, [&](int i) { return Awaited{words + (4 * i << step_shift_), tag}; }, place);
      } else {
        load(p.x + row_, fours);
      }
#pragma unroll
      for (int i = 0; i < kBatch; i += 2) {
        if (i >= most) break;
        if (gain_) scale(fours[i], gains_[i], squares), scale(fours[i + 1], gains_[i + 1], squares);
        if (shift_ == 2) fours[i] = half_shuffled_as_fp4(fours[i]), fours[i + 1] = half_shuffled_as_fp4(fours[i + 1]);
        store(fours[i], i), store(fours[i + 1], i + 1);
      }
      if (most <= kBatch) return;
      to_ += kBatch << step_shift_, column_ += 4 * kBatch << step_shift_, left_ -= kBatch;
      if (gain_) load(gain_, gains_);
    }
  }

 private:
  static constexpr int kBatch = 256 / kWaveWidth;

  FERRY_DEVICE void load(const bf16* row, Dual (&fours)[kBatch]) const {
    const Dual* from = reinterpret_cast<const Dual*>(row + column_);
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (i < left_) fours[i] = from[i << step_shift_];
  }

  static FERRY_DEVICE void scale(Dual& four, const Dual& gains, float& squares) {
#pragma unroll
    for (int w = 0; w < 2; ++w) {
      const float low = float_of(four.word[w] << 16), high = float_of(four.word[w] & 0xFFFF0000);
      squares += low * low + high * high;
      four.word[w] = times_pair(four.word[w], gains.word[w]);
    }
  }

  FERRY_DEVICE void store(Dual four, int i) const {
    if (shift_ > 0) four = {{raised(four.word[0]), raised(four.word[1])}};
    if (i < left_) to_[i << step_shift_] = four;
  }

  int shift_;
  const bf16* gain_;
  Dual* to_;
  int left_, step_shift_, column_, row_;  // the first counts the lane's fours
  Dual gains_[kBatch] = {};
};

}  // namespace ferry::resident
