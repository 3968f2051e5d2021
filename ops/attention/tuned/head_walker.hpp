// The body of ordinary attention for a few queries, where memory sets the pace. An item has one token and up to kLines
// heads. Its waves take runs of keys in turn, and read keys and values straight into the operands of their products.
#pragma once

#include "ops/attention/tuned/softmax.hpp"

namespace ferry::tuned::heads {

constexpr int kWalkedKeys = kStripColumns, kWalkedStrips = kWalkedKeys / kLines;

/// Starts a key and its value on their way to the cache.
FERRY_DEVICE void prefetch_key(const Job& p, const Piece& piece, int slot) {
#pragma unroll
  for (int byte = 0; byte < 2 * kMostWidth; byte += 128) {
    if (slot >= 0 && byte < 2 * p.width) prefetch(p.k.at(piece.batch, slot, piece.key_head) + byte);
    if (slot >= 0 && byte < 2 * p.values) prefetch(p.v.at(piece.batch, slot, piece.key_head) + byte);
  }
}

/// If kLean, keys and values take turns in the registers, and the next ones come only as far as the cache.
template <int kWidth, int kWaves, bool kLean = false>
class Walker {
 public:
  FERRY_DEVICE Walker(const Job& p, const Piece& piece) : p_(p), piece_(piece) {
    const Piece::Row row = piece.row(p, line());
    softmax_.start(0, wave_index() == 0 ? sink_of(p, piece, row) : Pair{});
#pragma unroll
    for (int d = 0; d < kSteps; ++d) {
      const Quad quad = load_quad(p.q.at(piece.batch, row.query, row.head) + key_byte(d));
      queries_[d].strip[0] = kStripColumns * d + 8 * line_lane() < p.width ? quad : Quad{};
    }
  }

  FERRY_DEVICE void run() {
    constexpr int kStride = kWaves * kWalkedKeys;
    int first = piece_.begin + wave_index() * kWalkedKeys;
    if (first >= piece_.end) return;
    int slot = find(first), following = find(first + kStride);
    if (!kLean) fetch_keys(slot);
#pragma unroll 1
    for (; first < piece_.end; first += kStride) {
      const auto absent = Word(ballot(slot < 0 || first + lane() % kWalkedKeys >= piece_.end));
      Quad values[kBlocks][8];
      kLean ? fetch_keys(slot) : fetch_values(slot, values);
      if (kLean && first + kStride < piece_.end) prefetch_key(p_, piece_, following);
      Sums scores[kWalkedStrips] = {};
#pragma unroll
      for (int d = 0; d < kSteps; ++d) multiply_add(scores, queries_[d], keys_[d]);
      if (kLean) fetch_values(slot, values);
      slot = following, following = find(first + 2 * kStride);
      if (!kLean) fetch_keys(slot);
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        float& score = scores[e / kStripSums].value[e % kStripSums];
        score = absent >> own_key(e) & 1 ? -kInfinity : score * p_.scale;
      }
      if (softmax_.weigh(scores, 1)) shrink();
      if (absent != ~0U) add(scores, values);
    }
  }

  /// The piece has at most kRows.
  template <int kRows>
  FERRY_DEVICE void leave(Record (&records)[kRows][kWaves]) const {
    const float mass = line_sum(softmax_.mass[0]);
    Record& own = records[line() % kRows][wave_index()];
    if (line_lane() == 0 && (kRows == kLines || line() < kRows)) own.largest = softmax_.largest[0], own.mass = mass;
#pragma unroll
    for (int i = 0; i < kBlocks * kFragments * kSums; ++i) {
      const int block = i / kSums / kFragments, fragment = i / kSums % kFragments, r = i % kSums;
      if (kRows == kLines || sum_column(r) < kRows)
        records[sum_column(r)][wave_index()].sums[8 * (block * kLines + line()) + fragment * kStrips + sum_strip(r)] =
            sums_[block][fragment].value[r];
    }
  }

 private:
  static constexpr int kSteps = kWidth / kStripColumns, kBlocks = kWidth / (8 * kLines), kFragments = 8 / kStrips;

  // Of the 8 keys whose scores a lane has.
  static FERRY_DEVICE int own_key(int e) { return e / kStripSums * kLines + sum_column(e % kStripSums); }
  // Columns past the end repeat the last, so that no load is under a condition.
  FERRY_DEVICE int key_byte(int step) const { return 2 * lesser(kStripColumns * step + 8 * line_lane(), p_.width - 8); }
  FERRY_DEVICE int find(int first) const { return piece_.slot(p_, first + lane() % kWalkedKeys); }

  FERRY_DEVICE void fetch_keys(int slot) {
#pragma unroll
    for (int t = 0; t < kWalkedStrips; ++t) {
      const std::byte* key = p_.k.at(piece_.batch, shuffle(greater(slot, 0), t * kLines + line()), piece_.key_head);
#pragma unroll
      for (int d = 0; d < kSteps; ++d) keys_[d][t] = load_quad(key + key_byte(d));
    }
  }

  // A missing key is added with the weight 0 as one that is there.
  FERRY_DEVICE void fetch_values(int slot, Quad (&values)[kBlocks][8]) const {
    const int stand_in = int(wave_max(Word(greater(slot, 0))));
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const std::byte* value = p_.v.at(piece_.batch, shuffle(slot < 0 ? stand_in : slot, own_key(e)), piece_.key_head);
#pragma unroll
      for (int b = 0; b < kBlocks; ++b)
        values[b][e] = load_quad(value + 2 * lesser(8 * (b * kLines + line()), p_.values - 8));
    }
  }

  // The sums are turned over: their rows are columns of the values, and their columns are heads.
  FERRY_DEVICE void shrink() {
#pragma unroll
    for (int r = 0; r < kSums; ++r) {
      const float factor = shuffle(softmax_.shrink[0], lane_of(sum_column(r)));
#pragma unroll
      for (int i = 0; i < kBlocks * kFragments; ++i) sums_[i / kFragments][i % kFragments].value[r] *= factor;
    }
  }

  FERRY_DEVICE void add(const Sums (&weights)[kWalkedStrips], const Quad (&values)[kBlocks][8]) {
    const Terms terms = Terms::of(weights, 0);
#pragma unroll
    for (int i = 0; i < kBlocks * kFragments; ++i) {
      const Quad* block = values[i / kFragments];
      Fragment columns;
#pragma unroll
      for (int j = 0; j < 4 * kStrips; ++j) {
        const int column = i % kFragments * kStrips + j / 4, w = j % 4;
        const Word even = block[2 * w].word[column / 2], odd = block[2 * w + 1].word[column / 2];
        columns.strip[j / 4].word[w] = column % 2 ? high_halves(even, odd) : low_halves(even, odd);
      }
      multiply_add(sums_[i / kFragments][i % kFragments], columns, terms.high);
      multiply_add(sums_[i / kFragments][i % kFragments], columns, terms.low);
    }
  }

  const Job& p_;
  const Piece& piece_;
  Fragment queries_[kSteps] = {};
  Quad keys_[kSteps][kWalkedStrips];
  Sums sums_[kBlocks][kFragments] = {};
  Softmax<1> softmax_;
};

}  // namespace ferry::tuned::heads
