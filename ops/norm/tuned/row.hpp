// The body of the tuned norms and of `embed`. A workgroup keeps a row in its registers, so each entry is read once.
#pragma once

#include "offload/arch/eight.hpp"
#include "ops/common/shrink.hpp"
#include "ops/norm/tuned/norm_rows.hpp"

namespace ferry::tuned {

/// A thread has up to kRuns runs. Past the row's end it reads the last again, and neither counts nor stores that.
/// If kPlain, there are no weights, ids or second norm, and the residual is bf16.
template <int kRuns, bool kPlain = false>
class NormRow {
 public:
  using Shared = float[4][1024 / tile::kWaveWidth];  // each wave's squares, plain and shrunk, for each norm

  template <class Place>
  static FERRY_DEVICE void run(const NormRows& p, Index token, int threads, Place place) {
    NormRow row{p.runs, threads};
    place.ready();
    Quad gains[kRuns] = {};
    if (kRuns == 1 && (kPlain || p.gain)) row.load(p.gain, 0, gains);
    !kPlain&& p.weights ? row.sum(p, token) : row.fetch(p, token);
    if (p.residual) row.join_residual(p, token);
    if (!kPlain && !p.gain) return;
    if (kRuns > 1) row.load(p.gain, 0, gains);
    row.normalize(p.eps, gains, 0, !kPlain && p.residual && p.wide_residual);
    row.store(p.out, token * p.out_stride);
    if (kPlain || !p.second_gain) return;
    row.load(p.second_gain, 0, gains);
    row.normalize(p.eps, gains, 1, false);
    row.store(p.second_out, token * p.second_stride);
  }

  /// `run` in less code, for arguments that add nothing. `residual` and `out` may be absent.
  template <class Place>
  static FERRY_DEVICE void look_up(const NormRows& p, Index token, int threads, Place place) {
    NormRow row{p.runs, threads};
    place.ready();
    row.fetch(p, token);
    if (p.residual) row.store(p.residual, token * p.residual_stride);
#pragma unroll 1
    for (int turn = 0; turn < 2 && (turn == 0 ? p.gain : p.second_gain); ++turn) {
      Quad gains[kRuns];
      row.load(turn == 0 ? p.gain : p.second_gain, 0, gains);
      row.normalize(p.eps, gains, turn, false);
      if (void* out = turn == 0 ? p.out : p.second_out)
        row.store(out, token * (turn == 0 ? p.out_stride : p.second_stride));
    }
  }

 private:
  using Eight = tile::Eight;

  FERRY_DEVICE NormRow(int runs, int threads) : runs_(runs), threads_(threads), inverse_(1 / float(8 * runs)) {}

  FERRY_DEVICE bool has(int r) const { return r * threads_ + int(threadIdx.x) < runs_; }
  FERRY_DEVICE int at(int r) const { return lesser(r * threads_ + int(threadIdx.x), runs_ - 1); }

  FERRY_DEVICE void load(const void* array, Index row, Quad (&quads)[kRuns]) const {
#pragma unroll
    for (int r = 0; r < kRuns; ++r) quads[r] = tile::load_quad(static_cast<const Quad*>(array) + row + at(r));
  }
  // For an array that other threads write.
  FERRY_DEVICE Quad own(const Quad* quads, int r, int each = 1) const {
    return has(r) ? tile::load_quad(quads + each * at(r)) : Quad{};
  }
  FERRY_DEVICE void store(void* array, Index row) const {
#pragma unroll
    for (int r = 0; r < kRuns; ++r)
      if (has(r)) static_cast<Quad*>(array)[row + at(r)] = packed_[r];
  }

  FERRY_DEVICE void fetch(const NormRows& p, Index token) {
    const Index from = !kPlain && p.ids ? p.ids[token] : token;
    if (kPlain || !p.ids || Word(from) < Word(p.table_rows)) load(p.x, from * p.x_stride, packed_);
  }

  FERRY_DEVICE void sum(const NormRows& p, Index token) {
    constexpr int kBatch = kRuns == 1 ? 9 : 1;  // experts whose loads are in flight together
    if (p.addend) load(p.addend, token * p.addend_stride, packed_);
#pragma unroll 1
    for (int first = 0; first < p.k; first += kBatch) {
      Quad quads[kBatch][kRuns];
      float weights[kBatch];
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        const Index choice = token * p.k + lesser(first + j, p.k - 1);
        load(p.x, choice * runs_, quads[j]), weights[j] = p.weights[choice];
      }
#pragma unroll
      for (int i = 0; i < kBatch * kRuns; ++i)
        if (first + i / kRuns < p.k) wide_[i % kRuns].add(Eight::of(quads[i / kRuns][i % kRuns]), weights[i / kRuns]);
    }
  }

  // The row so far is `packed_` plus `wide_`. Afterwards it is the one that has the residual's type.
  FERRY_DEVICE void join_residual(const NormRows& p, Index token) {
    Quad* row = static_cast<Quad*>(p.residual) + token * p.residual_stride;
    if (!kPlain && p.ids) return store(row, 0);
    if (!kPlain && p.wide_residual) {
#pragma unroll
      for (int r = 0; r < kRuns; ++r) {
        wide_[r].add(Eight::of(packed_[r]));
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          Quad four = own(row + half, r, 2);
#pragma unroll
          for (int i = 0; i < 4; ++i) four.word[i] = bits_of(wide_[r].value[4 * half + i] += float_of(four.word[i]));
          if (has(r)) row[2 * at(r) + half] = four;
        }
      }
      return;
    }
    Quad before[kRuns];
#pragma unroll
    for (int r = 0; r < kRuns; ++r) before[r] = own(row, r);
#pragma unroll
    for (int r = 0; r < kRuns; ++r) {
      kPlain ? void(wide_[r] = Eight::of(packed_[r])) : wide_[r].add(Eight::of(packed_[r]));
      wide_[r].add(Eight::of(before[r]));
      packed_[r] = wide_[r].rounded();
    }
    store(row, 0);
  }

  FERRY_DEVICE float mean_square(int turn) const {
    float* sums = tile::dynamic_shared<Shared>()[turn];
    float squares = 0;
#pragma unroll
    for (int r = 0; r < kRuns; ++r) squares += has(r) ? wide_[r].squares() : 0;
    squares = tile::wave_sum(squares);
    if (tile::lane() == 0) sums[tile::wave_index()] = squares;
    tile::barrier();
    return tile::wave_sum(tile::lane() < threads_ / tile::kWaveWidth ? sums[tile::lane()] : 0.0f) * inverse_;
  }

  FERRY_DEVICE void normalize(float eps, const Quad (&gains)[kRuns], int turn, bool from_wide) {
#pragma unroll
    for (int r = 0; r < kRuns; ++r)
      if (!from_wide) wide_[r] = Eight::of(packed_[r]);
    float sum = mean_square(turn) + eps;
    if (sum == kInfinity) {
#pragma unroll
      for (int i = 0; i < 8 * kRuns; ++i) wide_[i / 8].value[i % 8] *= kShrink;
      sum = mean_square(2 + turn) + eps * kShrink * kShrink;
    }
    const float scale = tile::quick_rsqrt(sum);
#pragma unroll
    for (int r = 0; r < kRuns; ++r) packed_[r] = wide_[r].times(Eight::of(gains[r]), scale).rounded();
  }

  int runs_, threads_;
  float inverse_;
  Quad packed_[kRuns] = {};
  Eight wide_[kRuns];
};

}  // namespace ferry::tuned
