// The bodies of hyper-connections. See arguments.hpp.
#pragma once

#include "offload/arch/tile.hpp"
#include "ops/streams/tuned/arguments.hpp"

namespace ferry::tuned::streams {

using namespace tile;

constexpr int kThreads = kWaves * kWaveWidth, kBlockFours = kBlock / 4;

class Projector {
 public:
  /// [token, stream and column]
  struct alignas(16) Shared {
    Four values[kWaves][kMostStreams * kBlockFours];
  };

  /// Each wave updates one token, and then all take those tokens in turn.
  template <class Place>
  static FERRY_DEVICE void run(const Streams& given, Word item, Place& place) {
    const int block = int(item % Word(given.blocks)), begin = int(item / Word(given.blocks)) * given.run;
    const int end = lesser(begin + given.run, given.tokens);
    const Projector own{given, block};
    place.settle(place.glance());
#pragma unroll 1
    for (int first = begin; first < end && !place.stopped; first += kWaves) {
      first > begin ? barrier() : place.go_on();
      if (first + wave_index() < end) update(place.again(given), first + wave_index(), block, place);
      place.conclude();
      const Streams& p = place.again(given);
#ifdef __NVCC__  // clang leaves no remainder of a loop in which lanes exchange values
#pragma unroll 2
#endif
      for (int token = first; token < lesser(first + kWaves, end) && p.rows > 0 && !place.stopped; ++token)
        own.project(p, dynamic_shared<Shared>().values[token - first], token, block, place);
    }
  }

  /// By one wave.
  static FERRY_DEVICE void prefetch_weights(const Streams& p, Word item) {
    const float* block = p.projection + item % Word(p.blocks) * kBlock;
#pragma unroll 1
    for (int line = lane(); line < 2 * p.rows * p.n; line += kWaveWidth)
      prefetch(block + line / 2 * p.hidden + line % 2 * (kBlock / 2));
  }

 private:
  static constexpr int kEach = kMostStreams * kBlockFours / kWaveWidth;
  static FERRY_DEVICE int stream(int i) { return (i * kWaveWidth + lane()) / kBlockFours; }
  static FERRY_DEVICE int column(int block) { return block * kBlock + lane() % kBlockFours * 4; }

  // Past the last row or stream, it reads that again.
  FERRY_DEVICE Projector(const Streams& p, int block) {
#pragma unroll
    for (int i = 0; i < kWaveRows * kEach && p.rows > 0; ++i) {
      const int row = lesser(wave_index() * kWaveRows + i / kEach, p.rows - 1);
      weights_[i / kEach][i % kEach] =
          load_quad(p.projection + Index{row * p.n + lesser(stream(i % kEach), p.n - 1)} * p.hidden + column(block));
    }
  }

  template <class Place>
  static FERRY_DEVICE void update(const Streams& p, int token, int block, const Place& place) {
    const int n = p.n, at = token * p.hidden + column(block);
    const auto of_stream = [&](int j) {
      return reinterpret_cast<Dual*>(p.streams + (token * n + lesser(j, n - 1)) * p.hidden + column(block));
    };
    Dual results[kEach];
    if (!p.y || p.start) {
#pragma unroll
      for (int e = 0; e < kEach; ++e)
        results[e] = p.y ? *reinterpret_cast<const Dual*>(p.y + at) : *of_stream(stream(e));
    } else {
      Dual before[kMostStreams], y[1];
      float factors[kEach][1 + kMostStreams];  // post, and a column of C
#pragma unroll
      for (int i = 0; i < kMostStreams; ++i) before[i] = *of_stream(i);
#pragma unroll
      for (int k = 0; k < kEach * (1 + kMostStreams); ++k)
        factors[k % kEach][k / kEach] =
            p.mix[(token * (1 + n) + lesser(k / kEach, n)) * n + lesser(stream(k % kEach), n - 1)];
      place.take(y, [&](int) { return Wanted{p.y + at, at}; });
#pragma unroll
      for (int e = 0; e < kEach; ++e) {
        Four sum = {};
#pragma unroll
        for (int i = 0; i <= kMostStreams; ++i) {
          const Four term = widened(i == 0 ? y[0] : before[i - 1]);
#pragma unroll
          for (int c = 0; c < 4; ++c) sum.value[c] += i <= n ? factors[e][i] * term.value[c] : 0;
        }
        results[e] = rounded(sum);
      }
      wave_barrier();
    }
#pragma unroll
    for (int e = 0; e < kEach; ++e) {
      const bool exists = stream(e) < n;
      dynamic_shared<Shared>().values[wave_index()][e * kWaveWidth + lane()] = exists ? widened(results[e]) : Four{};
      if (exists) place.mirror(token * p.record + stream(e) * p.hidden + column(block), results[e]);
      if (exists && p.y) *of_stream(stream(e)) = results[e];
    }
  }

  // Each half of the wave ends with two of the four sums.
  template <class Place>
  FERRY_DEVICE void project(const Streams& p, const Four* values, int token, int block, const Place& place) const {
    float sums[4] = {};
#pragma unroll
    for (int e = 0; e < kEach; ++e) {
      const Quad own = load_quad(values + e * kWaveWidth + lane());
#pragma unroll
      for (int i = 0; i < 16; ++i)
        sums[i / 4] += float_of(own.word[i % 4]) *
                       float_of(i / 4 < kWaveRows ? weights_[i / 4 % kWaveRows][e].word[i % 4] : own.word[i % 4]);
    }
    const auto halved = [](float low, float high, int step) {
      return (lane() & step ? high : low) + shuffle_xor(lane() & step ? low : high, step);
    };
    constexpr int kHalf = kWaveWidth / 2;
    float sum = halved(halved(sums[0], sums[2], kHalf), halved(sums[1], sums[3], kHalf), kHalf / 2);
#pragma unroll
    for (int step = kHalf / 4; step > 0; step /= 2) sum += shuffle_xor(sum, step);
    const Dual two{{bits_of(sum), shuffle_xor(bits_of(sum), kHalf / 2)}};
    if (lane() % kHalf != 0) return;
    const int at = p.place(token, 2 * wave_index() + lane() / kHalf, block);
    place.mirror(at, two);
    *reinterpret_cast<Dual*>(p.records + at) = two;
  }

  Quad weights_[kWaveRows][kEach] = {};
};

// Squares that overflow give NaN, which `generate` reports.
FERRY_DEVICE float inverse_size(const Streams& p, float squares) {
  return quick_rsqrt(squares * quick_reciprocal(float(p.n * p.hidden)) + p.norm_eps) + 0 * squares;
}
FERRY_DEVICE float quick_exp(float value) { return quick_exp2(1.44269504f * value); }
FERRY_DEVICE float logistic(float value) { return quick_reciprocal(1 + quick_exp(-value)); }

/// A thread has four columns of one token. Every wave works out `pre`.
template <class Place>
FERRY_DEVICE void join(const Streams& p, Word item, Place& place) {
  constexpr int kNeeded = 3, kAtOnce = 64 / kWaveWidth;  // fours of a block, which have z[0] to z[3] and the squares
  const int token = int(item / Word(p.parts(kWaveWidth)));
  const int own = 4 * (int(item - token * p.parts(kWaveWidth)) * kThreads + int(threadIdx.x));
  const int column = lesser(own, p.hidden - 4);
  float bases[kMostStreams], sums[2 * kNeeded - 1] = {};
#pragma unroll
  for (int i = 0; i < kMostStreams; ++i) bases[i] = p.base[lesser(i, p.n - 1)];
  const float scale = p.scale[0];
  const Word seen = place.glance();
  Dual fours[kMostStreams + kAtOnce * kNeeded] = {};
#pragma unroll 1
  for (int first = 0; first < p.blocks && !place.stopped; first += kAtOnce * kWaveWidth) {
    const auto block = [&](int k) { return first + k / kNeeded * kWaveWidth + lane(); };
    place.take(fours, [&](int i) {
      const int stream = lesser(i, p.n - 1), k = i - kMostStreams;
      if (k < 0)
        return Wanted{p.streams + (token * p.n + stream) * p.hidden + column,
                      token * p.record + stream * p.hidden + column};
      const int at = p.place(token, k % kNeeded, lesser(block(k), p.blocks - 1));
      return Wanted{p.records + at, at};
    });
#pragma unroll
    for (int i = 0; i < kAtOnce * (2 * kNeeded - 1); ++i) {
      const int s = i % (2 * kNeeded - 1), k = i / (2 * kNeeded - 1) * kNeeded + s / 2;
      sums[s] += block(k) < p.blocks ? float_of(fours[kMostStreams + k].word[s % 2]) : 0;
    }
  }
#pragma unroll
  for (float& sum : sums) sum = wave_sum(sum);
  place.settle(seen);
  const Streams& again = place.again(p);
  const float factor = scale * inverse_size(again, sums[kWaveRows]);
  Four joined = {};
#pragma unroll
  for (int i = 0; i < kMostStreams; ++i) {
    const float pre = logistic(factor * sums[i + i / kWaveRows] + bases[i]) + again.eps;
#pragma unroll
    for (int c = 0; c < 4; ++c) joined.value[c] += i < again.n ? pre * widened(fours[i]).value[c] : 0;
  }
  if (own >= again.hidden || place.stopped) return;
  place.mirror(token * again.hidden + own, rounded(joined));
  *reinterpret_cast<Dual*>(again.out + token * again.hidden + own) = rounded(joined);
}

/// A wave has a token. Each lane adds up one of its sums, and then has one entry of C.
FERRY_DEVICE void weigh(const Streams& p, Word item) {
  const int token = int(item) * kWaves + wave_index(), n = p.n;
  if (token >= p.tokens) return;
  const float* parts = reinterpret_cast<const float*>(p.records + p.place(token, lane() % 32 / 2, 0)) + lane() % 2;
  float sum = 0;
#pragma unroll 16
  for (int block = 0; block < p.blocks; ++block) sum += parts[2 * block];
  const float inverse = inverse_size(p, shuffle(sum, kWaveRows));
  const auto logit = [&](int part, int row) {
    return p.scale[part] * (shuffle(sum, row + row / kWaveRows) * inverse) + p.base[row];
  };
  const int i = lane() / kMostStreams % kMostStreams, j = lane() % kMostStreams;
  const auto total = [](float value, int step) {
    value += shuffle_xor(value, step);
    return value + shuffle_xor(value, 2 * step);
  };
  const float post = 2 * logistic(logit(1, n + lesser(j, n - 1)));
  float entry = logit(2, 2 * n + n * lesser(i, n - 1) + lesser(j, n - 1)), peak = fmaxf(entry, shuffle_xor(entry, 1));
  peak = fmaxf(peak, shuffle_xor(peak, 2));
  entry = j < n ? quick_exp(entry - peak) : 0;
  entry = entry * quick_reciprocal(total(entry, 1)) + p.eps;
  if (i >= n || j >= n) entry = 0;
#pragma unroll 1
  for (int round = 1; round < 2 * p.rounds; ++round)
    entry *= quick_reciprocal(total(entry, round % 2 ? kMostStreams : 1) + p.eps);
  float* mix = p.mix + token * n * (1 + n);
  if (lane() < n) mix[lane()] = post;
  if (lane() < kMostStreams * kMostStreams && i < n && j < n) mix[n + n * i + j] = entry;
}

}  // namespace ferry::tuned::streams
