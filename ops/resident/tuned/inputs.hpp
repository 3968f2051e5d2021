// Brings a resident product's x into shared memory. The norm's scale is known only at the end, and goes on the sums.
#pragma once

#include "ops/resident/tuned/items.hpp"
#include "ops/resident/tuned/mirrors.hpp"

namespace ferry::resident {

/// Where the Quad that goes to this place in shared memory lies in x.
FERRY_DEVICE int source_of(int place, int x_shift) {
  const int within = place & ((8 << x_shift) - 1);
  return place - within + (within % 8 << x_shift) + within / 8;
}

/// A run is a Dual or a Quad.
template <class Run>
FERRY_DEVICE float apply_gains(Run& run, const Run& gains) {
  float squares = 0;
#pragma unroll
  for (Word w = 0; w < sizeof run / 4; ++w) {
    const float low = float_of(run.word[w] << 16), high = float_of(run.word[w] & 0xFFFF0000);
    squares += low * low, squares += high * high;
    run.word[w] = times_pair(run.word[w], gains.word[w]);
  }
  return squares;
}

template <class Run>
FERRY_DEVICE Run raised_for(Run run, int width_shift) {
  constexpr Word kOnes = 0x3F803F80;
  const Word factor = width_shift > 0 ? raised(kOnes) : kOnes;
#pragma unroll
  for (Word& pair : run.word) pair = kRaised > 0 ? times_pair(pair, factor) : pair;
  return run;
}

/// From a mirror, for an item of one token and one chunk. A thread takes every kThreads-th four of its values. This is
/// in the way of every hand-off, so there is code for each count of them.
class MirroredInput {
 public:
  template <class Place>
  static FERRY_DEVICE float stage(const Product& p, const Item& item, const Chunk& chunk, const Place& place) {
    const int fours = chunk.columns(p) / 4, own = int(threadIdx.x),
              row = item.first_token * p.x_stride + item.batch * p.x_batch_stride;
    const Mirrored input = place.stage().inputs[0];
    MirroredInput in{
        {input.words + row, place.tag(input.stage)}, 2 * source_of(own / 2, p.x_shift) + own % 2, fours - 1};
    float squares = 0;
#pragma unroll 1
    for (int left = ((fours - 1) | ((16 << p.x_shift) - 1)) + 1 - wave_index() * kWaveWidth; left > 0;
         left -= kMost * kThreads) {
      squares += p.gain ? in.take<true>(p, left, place) : in.take<false>(p, left, place);
      in.four_ += kMost * kThreads, in.to_ += kMost * kThreads;
    }
    return squares;
  }

 private:
  static constexpr int kMost = 256 / kWaveWidth;

  FERRY_DEVICE MirroredInput(Awaited row, int four, int last) : row_(row), four_(four), last_(last) {}

  // The gain is a weight, and is loaded before the wait. Past the end a thread repeats the last four.
  template <bool kNormed, int kCount = 2, class Place>
  FERRY_DEVICE float take(const Product& p, int left, const Place& place) const {
    if constexpr (kCount < kMost)
      if (left > kCount * kThreads) return take<kNormed, kCount + 2>(p, left, place);
    const auto four = [&](int i) { return lesser(four_ + i * kThreads, last_); };
    Dual fours[kCount], gains[kCount];
#pragma unroll
    for (int i = 0; i < kCount && kNormed; ++i) gains[i] = reinterpret_cast<const Dual*>(p.gain)[four(i)];
    await_fours(fours, [&](int i) { return Awaited{row_.words + 4 * four(i), row_.tag}; }, place);
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kCount && kNormed; ++i) {
      const float own = apply_gains(fours[i], gains[i]);
      if (four_ + i * kThreads <= last_) squares += own;
    }
    if (p.width_shift == 2) {
#pragma unroll
      for (Dual& values : fours) values = half_shuffled_as_fp4(values);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) to_[i * kThreads] = raised_for(fours[i], p.width_shift);
    return squares;
  }

  Awaited row_;
  int four_, last_;
  Dual* to_ = reinterpret_cast<Dual*>(ProductShared::get().x) + threadIdx.x;
};

/// From x itself. A thread takes every so many Quads of one token. A chunk waits in registers while the one before it
/// is multiplied.
class HeldInput {
 public:
  FERRY_DEVICE HeldInput(const Product& p, const Item& item) : step_(kThreads >> p.tile_shift) {
    const int token = wave_index() & ((1 << p.tile_shift) - 1),
              own = (wave_index() >> p.tile_shift) * kWaveWidth + lane();
    quad_ = source_of(own, p.x_shift), to_ = ProductShared::get().x_of(p, token) + own;
    row_ = p.x + ((item.first_token + lesser(token, item.tokens - 1)) * p.x_stride + item.batch * p.x_batch_stride);
  }

  // Past the end a thread repeats the last Quad.
  FERRY_DEVICE void load(const Product& p, const Chunk& chunk) {
    const int first = chunk.first_column(p) / 8, last = first + chunk.columns(p) / 8 - 1;
    const auto load_all = [&](const bf16* row, Quad(&quads)[kCount]) {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        quads[i] = reinterpret_cast<const Quad*>(row)[lesser(first + quad_ + i * step_, last)];
    };
    load_all(row_, values_);
    if (p.gain) load_all(p.gain, gains_);
  }

  FERRY_DEVICE float store(const Product& p, const Chunk& chunk) {
    float squares = 0;
    if (p.gain) {
      const int left = chunk.columns(p) / 8 - quad_;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const float own = apply_gains(values_[i], gains_[i]);
        if (i * step_ < left) squares += own;
      }
    }
    if (p.width_shift == 2) {
#pragma unroll
      for (Quad& quad : values_) quad = shuffled_as_fp4(quad);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) to_[i * step_] = raised_for(values_[i], p.width_shift);
    return squares;
  }

 private:
  static constexpr int kCount = kXBytes / sizeof(Quad) / kThreads;

  int step_, quad_;
  const bf16* row_;
  Quad* to_;
  Quad values_[kCount] = {}, gains_[kCount] = {};
};

}  // namespace ferry::resident
