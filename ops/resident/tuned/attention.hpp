// The stages of latent attention that take their inputs from mirrors.
#pragma once

#include "ops/attention/tuned/narrow.hpp"
#include "ops/attention/tuned/short_row.hpp"
#include "ops/resident/tuned/items.hpp"
#include "ops/resident/tuned/mirrors.hpp"

namespace ferry::resident {

/// Each wave has one of the tokens' rows or blocks.
template <class Place>
FERRY_DEVICE void write_rows(const Rows& p, Word item, Place& place) {
  const Word wave = item * kWaves + wave_index(), token = wave / Word(p.waves);
  const bool exists = token < p.tokens.count;
  tuned::ShortRow row{p.job, int(wave - token * p.waves), exists ? int(token) : 0};
  row.prepare(p.job, p.tokens);
  const Word seen = place.glance();
#pragma unroll 1
  for (int left = p.rounds;;) {
    const Rows& before = place.again(p);
    const Mirrored input = place.stage().inputs[0];
    Dual fours[row.kFours] = {};
    if (exists && !place.stopped) {
      const int last = row.fours(before.job) - 1;
      await_fours(
          fours,
          [&](int i) { return Awaited{input.words + row.from(before.job, lesser(i, last)), place.tag(input.stage)}; },
          place);
    }
    place.settle(seen);
    const Rows& again = place.again(p);
    if (exists && !place.stopped) {
      row.finish(again.job, again.tokens, fours, [&](int at, const Dual& four) { place.mirror(at, four); });
    }
    if (--left == 0) return;
    row.skip(again.job, again.waves);
    place.go_on();
  }
}

/// For the narrow loop, which so asks for its keys first. Each of a thread's fours is in another row, but for the last.
class MirroredQueries {
 public:
  FERRY_DEVICE MirroredQueries(const tuned::attention::Attend& p, Word token, int first_row, int rows)
      : start_(int(token * p.heads + first_row) * packed::kWidth), last_(rows - 1) {}

  template <class Place>
  FERRY_DEVICE void store(tuned::attention::KeyTile& tile, const Place& place) const {
    const Mirrored* inputs = place.stage().inputs;
    const Awaited starts{inputs[0].words + start_ + column(0), place.tag(inputs[0].stage)};
    const Awaited ends{inputs[1].words + start_ + column(kEach) - packed::kRank, place.tag(inputs[1].stage)};
    const bool has_end = threadIdx.x < 256;
    Dual fours[kEach + 1];
    await_fours(
        fours,
        [&](int i) {
          const Awaited& from = i < kEach ? starts : ends;
          return Awaited{from.words + lesser(row(i), last_) * packed::kWidth, from.tag};
        },
        place);
#pragma unroll
    for (int i = 0; i <= kEach; ++i)
      if (i < kEach || has_end) *reinterpret_cast<Dual*>(tile.keys[row(i)] + column(i)) = fours[i];
  }

 private:
  static constexpr int kRowFours = packed::kRank / 4, kEach = 16 * kRowFours / kThreads;

  static FERRY_DEVICE int row(int i) {
    return int(i < kEach ? i * (kThreads / kRowFours) + threadIdx.x / kRowFours : threadIdx.x / 16);
  }
  static FERRY_DEVICE int column(int i) {
    return int(i < kEach ? threadIdx.x % kRowFours * 4 : packed::kRank + threadIdx.x % 16 * 4);
  }

  int start_, last_;
};

}  // namespace ferry::resident
