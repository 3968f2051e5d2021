// The body of the product on GGUF's blocks, for one token.
//
// Every type decodes to signed bytes. So a thread holds its span of x as integers of three signed bytes each, under one
// power of two, and multiplies by dot products of bytes. Only the loop over rows is compiled for each type.
#pragma once

#include "offload/arch/tile.hpp"
#include "ops/common/gguf_values.hpp"
#include "ops/linear/tuned/span_cuts.hpp"

namespace ferry::tuned::spans {

using namespace tile;

constexpr int kRuns = kColumns / gguf::kRunValues;

/// See gguf::PlainMeans.
template <class Grid = std::nullptr_t>
struct Means {
  template <class F>
  static FERRY_DEVICE gguf::Codes levels(gguf::Codes codes) {
    const auto half = [](std::uint64_t eight, Word four) { return look_up({{Word(eight), Word(eight >> 32)}}, four); };
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const Word upper = (codes[w] >> 3 & gguf::kEachByte) * 255;
      codes[w] = (half(F::kLevels.high, codes[w]) & upper) | (half(F::kLevels.low, codes[w]) & ~upper);
    }
    return codes;
  }
  static FERRY_DEVICE float unit(Word bits) { return low_f16(bits); }

  Grid grid;
};

/// Calls `visit(the type's description)`.
template <int kFirst = 0, int kCount = kGgufTypes, class Visit>
FERRY_DEVICE void with_format(Type type, const Visit& visit) {
  if constexpr (kCount == 1) {
    visit(gguf::FormatAt<kFirst>{});
  } else if (int(type) - int(Type::q4_0) < kFirst + kCount / 2) {
    with_format<kFirst, kCount / 2>(type, visit);
  } else {
    with_format<kFirst + kCount / 2, kCount - kCount / 2>(type, visit);
  }
}

/// Lanes look up different rows of a grid, which the cache would serve one line at a time.
FERRY_DEVICE void copy_grid(Type type, Word* to, int threads) {
  const Word* from = nullptr;
  int words = 0;
  with_format(type, [&]<class F>(F) {
    if constexpr (gguf::Gridded<F>)
      from = gguf::words_of<typename F::Grid>(), words = sizeof(gguf::Unpacked<typename F::Grid>) / 4;
  });
#pragma unroll 1
  for (int i = 4 * int(threadIdx.x); i < words && is_gguf(type); i += 4 * threads)
    *reinterpret_cast<Quad*>(to + i) = load_quad(from + i);
}

template <class F>
FERRY_DEVICE void read_span(const std::byte* row, Word span, const Word* grid, gguf::Values (&runs)[kRuns]) {
  if constexpr (F::kRuns < kRuns) {
    // Two blocks are better aligned than one.
    using Unit = std::conditional_t<F::kBytes % 2 == 0, Word, std::uint16_t>;
    alignas(16) Unit blocks[2 * F::kBytes / sizeof(Unit)];
#pragma unroll
    for (Word i = 0; i < sizeof blocks / sizeof(Unit); ++i)
      blocks[i] = reinterpret_cast<const Unit*>(row + span * Word(sizeof blocks))[i];
#pragma unroll
    for (int r = 0; r < kRuns; ++r) runs[r] = gguf::values_of<F>(reinterpret_cast<std::byte*>(blocks), r, Means<>{});
  } else {
#pragma unroll
    for (int r = 0; r < kRuns; ++r)
      runs[r] = gguf::values_of<F>(row + span / 4 * F::kBytes, span % 4 * kRuns + r, Means<const Word*>{grid});
  }
}

/// In shared memory, the i-th Quads of 8 spans of x lie together. This gives the first of a span's, which are 8 apart.
constexpr int place_of(int span) { return (span & ~7) * 8 + span % 8; }

class Digits {
 public:
  FERRY_DEVICE void take(const Quad* x) {
    Dual fours[4 * kRuns];
    float largest = 0;
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
      const Quad quad = load_quad(x + 8 * i);
      fours[2 * i] = {{quad.word[0], quad.word[1]}}, fours[2 * i + 1] = {{quad.word[2], quad.word[3]}};
#pragma unroll
      for (const Word pair : quad.word)
        largest = fmaxf(largest, fmaxf(fabsf(float_of(pair << 16)), fabsf(float_of(pair))));
    }
    // A sum with kBase has the integer in its low bits, and half of each digit's range added. That must not carry.
    constexpr float kBase = 0x1p23f + 0x408080;
    const int exponent = greater(int(bits_of(largest * 1.02f) >> 23) - 127, -105);
    const float up = power_of_two(21 - exponent);
    factor_ = power_of_two(exponent - 21);
#pragma unroll
    for (int w = 0; w < 4 * kRuns; ++w) {
      const Four four = widened(fours[w]);
      const auto bits = [&](int i) { return bits_of(fmaf(four.value[i], up, kBase)); };
      const Dual first = interleave(bits(0), bits(1)), second = interleave(bits(2), bits(3));
      digits_[0][w] = low_halves(first.word[0], second.word[0]) ^ 0x80808080;
      digits_[1][w] = high_halves(first.word[0], second.word[0]) ^ 0x80808080;
      digits_[2][w] = (low_halves(first.word[1], second.word[1]) + 0x40404040) ^ 0x80808080;
      sums_[w / 4] = (w % 4 ? sums_[w / 4] : 0) + ((four.value[0] + four.value[1]) + (four.value[2] + four.value[3]));
    }
    factor_ += 0 * ((sums_[0] + sums_[1]) + (sums_[2] + sums_[3]));  // for an infinity or a NaN
  }

  template <bool kOffsets>
  FERRY_DEVICE float dot(const gguf::Values (&runs)[kRuns]) const {
    float scaled = 0, offsets = 0;
#pragma unroll
    for (int r = 0; r < kRuns; ++r) {
      int dots[3] = {};
#pragma unroll
      for (int i = 0; i < 12; ++i)
        dots[i % 3] = dot_bytes(runs[r].codes[i / 3], digits_[i % 3][4 * r + i / 3], dots[i % 3]);
      scaled += runs[r].scale * (float(dots[2]) * 0x1p16f + float(dots[1] * 256 + dots[0]));
      if (kOffsets) offsets += runs[r].offset * sums_[r];
    }
    return scaled * factor_ + offsets;
  }

 private:
  Word digits_[3][4 * kRuns];
  float sums_[kRuns], factor_;
};

/// Lanes start at different Quads, and so in different banks.
FERRY_DEVICE float dot_floats(const std::byte* weights, const Quad* x) {
  float sum = 0;
#pragma unroll 2
  for (int step = 0; step < 8; ++step) {
    const int i = (step + lane()) % 8;
    const Quad own = load_quad(x + 8 * i), low = load_quad(weights + 32 * i), high = load_quad(weights + 32 * i + 16);
    const Four first = widened({{own.word[0], own.word[1]}}), second = widened({{own.word[2], own.word[3]}});
#pragma unroll
    for (int e = 0; e < 4; ++e)
      sum += first.value[e] * float_of(low.word[e]) + second.value[e] * float_of(high.word[e]);
  }
  return sum;
}

/// A thread's part in one piece of the rows. With kFloats the weights may be f32.
template <bool kFloats>
class Walker {
 public:
  /// x has the piece from its span `first` on. Each group adds to `sums`, [row, matrix if gated, group]; or if the
  /// piece `opens` them, writes there.
  FERRY_DEVICE Walker(const Cuts& c, int piece, const Quad* x, int first, float* sums, int gated, bool opens)
      : type_(Type(agreed(int(c.type)))),
        abreast_(agreed(c.abreast)),
        step_(c.groups << gated),
        row_bytes_(c.row_bytes),
        opens_(opens) {
    const int group = int(threadIdx.x / kGroupLanes), spans = lesser(c.across, c.spans - piece * c.across);
    row_ = int((float(group) + 0.5f) * quick_reciprocal(float(c.groups)));
    const int own = (group - row_ * c.groups) * kGroupLanes + int(threadIdx.x % kGroupLanes);
    span_ = lesser(own, spans - 1), exists_ = -(own < spans), x_ = x + place_of(first + span_);
    sums_ = sums + (group - row_ * c.groups), keeps_ = -(row_ < abreast_ && threadIdx.x % kGroupLanes == 0);
    // CDNA needs its scalar registers for the types' constants.
    if constexpr (kTarget.scalar_loads)
      step_ = anew(step_), row_bytes_ = anew(int(row_bytes_)), exists_ = anew(exists_), keeps_ = anew(keeps_);
    if (!kFloats || type_ != Type::f32) digits_.take(x_);
  }

  /// For so many rows, from `top` on, of the `second` matrix or the first. Gives a number that every load has gone
  /// into.
  FERRY_DEVICE float add_band(const std::byte* slot, int top, int rows, int second, const Word* grid) {
    const int first = top * step_ + second * (step_ / 2);
    // The row before is kept among this one's instructions, which hide its shuffles.
    const auto walk = [&](auto dot) __attribute__((always_inline)) {
      int done = 0;
#pragma unroll 1
      do {
        const int row = done + row_;
        keep();
        const float value = dot(slot + lesser(row, rows - 1) * row_bytes_, anew(span_));
        value_ = float_of(bits_of(value) & exists_), place_ = row < (rows & keeps_) ? first + row * step_ : -1;
      } while ((done += abreast_) < rows);
    };
    if (kFloats && type_ == Type::f32) {
      walk([&](const std::byte* row, int span) { return dot_floats(row + span * 4 * kColumns, x_); });
    } else {
      with_format(type_, [&]<class F>(F) __attribute__((always_inline)) {
        walk([&](const std::byte* row, int span) __attribute__((always_inline)) {
          gguf::Values runs[kRuns];
          read_span<F>(row, span, grid, runs);
          return digits_.template dot<(F::kOffsetUnitAt >= 0)>(runs);
        });
      });
    }
    return value_;
  }

  /// Keeps the latest row. It must follow the last band.
  FERRY_DEVICE void keep() const {
    float sum = value_;
    const float before = place_ >= 0 && !opens_ ? sums_[place_] : 0;
#pragma unroll
    for (int mask = 1; mask < kGroupLanes; mask *= 2) sum += shuffle_xor(sum, mask);
    if (place_ >= 0) sums_[place_] = before + sum;
  }

 private:
  Digits digits_ = {};  // were it undefined for f32, ptxas would keep its registers through the whole kernel
  Type type_;
  int abreast_, step_;
  Word row_bytes_;
  const Quad* x_;
  float *sums_, value_ = 0;
  int row_, span_, place_ = -1;
  int exists_, keeps_;  // all bits, or none
  bool opens_;
};

FERRY_DEVICE float total_of(const float* sums, int groups) {
  float total = 0;
#pragma unroll 4
  for (int group = 0; group < groups; ++group) total += sums[group];
  return total;
}

}  // namespace ferry::tuned::spans
