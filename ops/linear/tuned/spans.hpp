// The body of the product on GGUF's blocks, for one token.
//
// Every type decodes to signed bytes. So a thread holds its span of x as integers of three signed bytes each, under one
// power of two, and multiplies by dot products of bytes. The type is chosen anew for each row, and all share the rest.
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
template <int kFirst = 0, int kCount = gguf::kTypeCount, class Visit>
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
  }

  /// An infinity or a NaN of x comes through its run's sum.
  FERRY_DEVICE float dot(const gguf::Values (&runs)[kRuns]) const {
    float scaled = 0, offsets = 0;
#pragma unroll
    for (int r = 0; r < kRuns; ++r) {
      int dots[3] = {};
#pragma unroll
      for (int i = 0; i < 12; ++i)
        dots[i % 3] = dot_bytes(runs[r].codes[i / 3], digits_[i % 3][4 * r + i / 3], dots[i % 3]);
      scaled += runs[r].scale * (float(dots[2]) * 0x1p16f + float(dots[1] * 256 + dots[0]));
      offsets += runs[r].offset * sums_[r];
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
  /// x has the piece from its span `first` on.
  FERRY_DEVICE Walker(const Cuts& c, int piece, const Quad* x, int first) {
    const int group = int(threadIdx.x / kGroupLanes), spans = lesser(c.across, c.spans - piece * c.across);
    row_ = int((float(group) + 0.5f) * quick_reciprocal(float(c.groups))), group_ = group - row_ * c.groups;
    const int own = group_ * kGroupLanes + int(threadIdx.x % kGroupLanes);
    span_ = lesser(own, spans - 1), exists_ = own < spans, x_ = x + place_of(first + span_);
    keeps_ = row_ < c.abreast && threadIdx.x % kGroupLanes == 0;
    if (!kFloats || c.type != Type::f32) digits_.take(x_);
  }

  /// Adds to sums[row * step + group], or if it `opens` writes there. Gives a number that every load has gone into.
  FERRY_DEVICE float add_band(const Cuts& c, const std::byte* slot, int rows, const Word* grid, float* sums, int step,
                              bool opens) const {
    const auto type = Type(uniform(int(c.type)));
    const int abreast = uniform(c.abreast);
    const Word row_bytes = c.row_bytes;
    float value = 0;
    // A row's shuffles wait among the next one's products.
    const auto joined = [](float sum) {
#pragma unroll
      for (int mask = 1; mask < kGroupLanes; mask *= 2) sum += shuffle_xor(sum, mask);
      return sum;
    };
    const auto store = [&](int row, float sum) {
      float* own = sums + row * step + group_;
      if (keeps_ && Word(row) < Word(rows)) *own = opens ? sum : *own + sum;
    };
    int top = 0;
#pragma unroll 1
    for (; top < rows; top += abreast) {
      const std::byte* row = slot + lesser(top + row_, rows - 1) * row_bytes;
      float before = value;
      if (kFloats && type == Type::f32) {
        before = joined(before), value = dot_floats(row + span_ * 4 * kColumns, x_);
      } else {
        gguf::Values runs[kRuns];
        const int span = anew(span_);
        with_format(type, [&]<class F>(F) { read_span<F>(row, span, grid, runs); });
        before = joined(before), value = digits_.dot(runs);
      }
      value = exists_ ? value : 0;
      store(top + row_ - abreast, before);
    }
    store(top + row_ - abreast, joined(value));
    return value;
  }

 private:
  Digits digits_ = {};  // were it undefined for f32, ptxas would keep its registers through the whole kernel
  const Quad* x_;
  int row_, group_, span_;
  bool exists_, keeps_;
};

FERRY_DEVICE float total_of(const float* sums, int groups) {
  float total = 0;
#pragma unroll 4
  for (int group = 0; group < groups; ++group) total += sums[group];
  return total;
}

}  // namespace ferry::tuned::spans
