// The running softmax of ordinary attention, on a wave's Sums.
#pragma once

#include "ops/attention/tuned/heads.hpp"

namespace ferry::tuned::heads {

/// A bf16 has too few bits for the contract's bound, so a weight is the sum of two.
struct Terms {
  FERRY_DEVICE void set(int word, float first, float second) {
    const Word pair = high.word[word] = pack_bf16(first, second);
    low.word[word] = pack_bf16(first - float_of(pair << 16), second - float_of(pair & 0xFFFF0000));
  }
  /// A strip of weights, in the order of `to_fragment`.
  static FERRY_DEVICE Terms of(const Sums* weights, int strip) {
    Terms terms;
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const float* pair = weights[2 * w / kStripSums].value + strip * kStripSums + 2 * w % kStripSums;
      terms.set(w, pair[0], pair[1]);
    }
    return terms;
  }

  Quad high, low;
};

/// Of this lane's rows in the first kUsed strips.
template <int kUsed = kStrips>
struct Softmax {
  // The maximum is kept until a score passes it by this much. So sums are seldom rescaled.
  static constexpr float kSlack = 8;

  FERRY_DEVICE void start(int strip, const Pair& sink) {
    largest[strip] = sink.largest, mass[strip] = line_lane() == 0 ? sink.mass : 0;
  }

  /// Turns scores, which `scale` brings to units of log 2, into weights. True if earlier sums must `shrink`.
  template <int kCount>
  FERRY_DEVICE bool weigh(Sums (&scores)[kCount], float scale) {
    bool rose = false;
#pragma unroll
    for (int s = 0; s < kUsed; ++s) {
      const auto each = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < kCount * kStripSums; ++i)
          visit(scores[i / kStripSums].value[s * kStripSums + i % kStripSums], i % 2);
      };
      float peaks[] = {-kInfinity, -kInfinity};
      each([&](float score, int chain) { peaks[chain] = fmaxf(peaks[chain], score); });
      const float peak = line_max(fmaxf(peaks[0], peaks[1])) * scale;
      const bool rises = peak > largest[s] + kSlack;
      shrink[s] = rises ? quick_exp2(largest[s] - peak) : 1;
      largest[s] = rises ? peak : largest[s], rose |= rises;
      const float base = largest[s] == -kInfinity ? 0 : largest[s];
      float masses[] = {mass[s] * shrink[s], 0};
      each([&](float& score, int chain) { masses[chain] += score = quick_exp2(score * scale - base); });
      mass[s] = masses[0] + masses[1];
    }
    return ballot(rose) != 0;
  }

  float largest[kUsed], mass[kUsed], shrink[kUsed];
};

/// For a wave's 16 rows from `top` on, and the keys from `first` on.
template <int kCount>
FERRY_DEVICE void hide_keys(const Job& p, const Piece& piece, int top, int first, Sums (&scores)[kCount]) {
#pragma unroll
  for (int s = 0; s < kStrips; ++s) {
    const Piece::Row row = piece.row(p, top + s * kLines + line());
    const Word own = first + sum_column(0) - row.from, seen = greater(row.to - row.from, 0);
#pragma unroll
    for (int i = 0; i < kCount * kStripSums; ++i) {
      float& score = scores[i / kStripSums].value[s * kStripSums + i % kStripSums];
      score = own + (i / kStripSums * kLines + sum_offset(i % kStripSums)) < seen ? score : -kInfinity;
    }
  }
}

/// A hidden key has the weight 0, which does not keep its NaN or infinity out of a product. So a row that ends as NaN
/// is done again here, by a wave that reads only what the row sees. A missing key is given NaN as its value for that.
FERRY_DEVICE void attend_slowly(const Job& p, const Piece& piece, int number) {
  const Piece::Row row = piece.row(p, number);
  const auto pair_at = [](const std::byte* entries, int column) {
    const Word pair = reinterpret_cast<const Word*>(entries)[column / 2];
    return Pair{0, 1, float_of(pair << 16), float_of(pair & 0xFFFF0000)};
  };
#pragma unroll 1
  for (int left = 0; left < p.values; left += 2 * kWaveWidth) {
    const int column = lesser(left + 2 * lane(), p.values - 2);
    Pair all = sink_of(p, piece, row);
#pragma unroll 1
    for (int key = row.from; key < row.to; ++key) {
      const int slot = piece.slot(p, key);
      if (slot < 0) continue;
      float dot = 0;
#pragma unroll 1
      for (int j = 2 * lane(); j < p.width; j += 2 * kWaveWidth) {
        const Pair q = pair_at(p.q.at(piece.batch, row.query, row.head), j);
        const Pair k = pair_at(p.k.at(piece.batch, slot, piece.key_head), j);
        dot += q.first * k.first + q.second * k.second;
      }
      Pair one = pair_at(p.v.at(piece.batch, slot, piece.key_head), column);
      one.largest = wave_sum(dot) * p.scale;
      all.add(one);
    }
    if (left + 2 * lane() < p.values) all.write(p, piece, row, column);
  }
}

/// Ends a wave's 16 rows. `write(strip, row, its largest score and mass, wanted)` is called in all lanes.
template <int kCount, class Write>
FERRY_DEVICE void finish_rows(const Job& p, const Piece& piece, int top, const Softmax<>& softmax,
                              const Sums (&sums)[kCount], Write write) {
  Word again = 0;
#pragma unroll
  for (int s = 0; s < kStrips; ++s) {
    float poison = 0;
#pragma unroll
    for (int i = 0; i < kCount * kStripSums; ++i)
      poison += sums[i / kStripSums].value[s * kStripSums + i % kStripSums] * 0;
    const Pair whole{softmax.largest[s], line_sum(softmax.mass[s])};
    // Where scores are huge, the rounding of their maximum can leave no weight.
    const bool sound = line_sum(poison) == 0 && (whole.mass > 0.5f || whole.largest == -kInfinity);
    const int number = s * kLines + line();
    write(s, piece.row(p, top + number), whole, sound && top + number < piece.rows);
    again |= Word{!sound && top + number < piece.rows && line_lane() == 0} << number;
  }
  for (again = Word(wave_sum(int(again))); again != 0; again &= again - 1)
    attend_slowly(p, piece, top + count_bits(~again & (again - 1)));
}

}  // namespace ferry::tuned::heads
