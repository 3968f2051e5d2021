// The loops of `FormatLoops`, and the product of their panels.
#pragma once

#include <bit>

#include "ops/host/vectors.hpp"

namespace ferry::host {
namespace {

using Four = float __attribute__((vector_size(16)));

/// Twice as many columns as a vector has lanes.
template <class Isa>
struct Pair {
  typename Isa::Vector first, second;
};

/// The low halves of the words, and then the high ones.
template <class Isa>
FERRY_HOST_INLINE Pair<Isa> split_bf16(typename Isa::Words words) {
  return {typename Isa::Vector(words << 16), typename Isa::Vector(words & 0xFFFF0000)};
}

/// Where a row of weights is read.
struct Row {
  const std::byte *values, *scales;
  int block_shift;
};

FERRY_HOST_INLINE Row row_of(const Patch& patch, Index row) {
  row = lesser(row, patch.rows - 1);
  return {patch.values(row), patch.scales(row), std::countr_zero(std::uint64_t(patch.matrix.block.columns))};
}

// Formats. `widen` gives pair p of the step at column j, and `column` says which of its columns is in each place.

template <class Isa>
struct F32 {
  static constexpr int kBits = 32;
  static constexpr int column(int place) { return place; }
  static FERRY_HOST_INLINE Pair<Isa> widen(const Row& row, Index j, int p) {
    using Vector = typename Isa::Vector;
    const std::byte* values = row.values + 4 * j + 2 * p * sizeof(Vector);
    return {load_vector<Vector>(values), load_vector<Vector>(values + sizeof(Vector))};
  }
};

template <class Isa>
struct Bf16 {
  static constexpr int kBits = 16;
  static constexpr int column(int place) { return place % Isa::kLanes * 2 + place / Isa::kLanes; }
  static FERRY_HOST_INLINE Pair<Isa> widen(const Row& row, Index j, int p) {
    return split_bf16<Isa>(load_vector<typename Isa::Words>(row.values + 2 * j + 4 * p * Isa::kLanes));
  }
};

template <class Isa>
struct F16 {
  static constexpr int kBits = 16;
  static constexpr int column(int place) { return place; }
  static FERRY_HOST_INLINE Pair<Isa> widen(const Row& row, Index j, int p) {
    const std::byte* values = row.values + 2 * j + 4 * p * Isa::kLanes;
    return {Isa::widen_f16(values), Isa::widen_f16(values + 2 * Isa::kLanes)};
  }
};

template <class Isa>
struct Fp8 {
  static constexpr int kBits = 8;
  static constexpr int column(int place) { return place; }
  static FERRY_HOST_INLINE Pair<Isa> widen(const Row& row, Index j, int p) {
    const Pair<Isa> codes = Isa::widen_fp8(row.values + j + 2 * p * Isa::kLanes);
    const auto* scales = reinterpret_cast<const float*>(row.scales);
    // A block may be as narrow as half a step.
    return {codes.first * scales[(j + 2 * p * Isa::kLanes / 16 * 16) >> row.block_shift],
            codes.second * scales[(j + (2 * p + 1) * Isa::kLanes / 16 * 16) >> row.block_shift]};
  }
};

template <class Isa>
struct Mxfp4 {
  static constexpr int kBits = 4;
  static constexpr int column(int place) { return Isa::mxfp4_column(place); }
  static FERRY_HOST_INLINE Pair<Isa> widen(const Row& row, Index j, int p) {
    return Isa::widen_mxfp4(row.values + (j >> 1), std::size_t(row.scales[j >> 5]), p);
  }
};

template <class Isa, class Lanes = std::make_integer_sequence<int, Isa::kLanes>>
struct WeightLoops;

template <class Isa, int... kLane>
struct WeightLoops<Isa, std::integer_sequence<int, kLane...>> {
  using Vector = typename Isa::Vector;
  static constexpr int kLanes = Isa::kLanes, kPairs = kStep / (2 * kLanes);
  static_assert(Isa::kPanelRows <= kPanelRows && kRowMultiple % Isa::kPanelRows == 0);

  // Within each four lanes: a0 + a1, a2 + a3, b0 + b1, b2 + b3.
  static FERRY_HOST_INLINE Vector add_neighbours(Vector a, Vector b) {
    return __builtin_shufflevector(a, b, (kLane / 4 * 4 + kLane % 2 * 2 + kLane / 2 % 2 * kLanes)...) +
           __builtin_shufflevector(a, b, (kLane / 4 * 4 + kLane % 2 * 2 + kLane / 2 % 2 * kLanes + 1)...);
  }

  // Adds the total of each vector's lanes to its entry of `sums`.
  static FERRY_HOST_INLINE void add_totals(const Vector (&dots)[kRegisterTokens], float* sums) {
    Vector v = add_neighbours(add_neighbours(dots[0], dots[1]), add_neighbours(dots[2], dots[3]));
    if constexpr (kLanes > 8) v += __builtin_shufflevector(v, v, (kLane ^ 8)...);
    if constexpr (kLanes > 4) v += __builtin_shufflevector(v, v, (kLane ^ 4)...);
    store_vector(sums, load_vector<Four>(sums) + __builtin_shufflevector(v, v, 0, 1, 2, 3));
  }

  template <class Format, class Source>
  static FERRY_HOST_INLINE void arrange_from(const void* x, Index columns, float* arranged) {
    constexpr bool kNatural = Source::column(1) == 1;
    for (Index j = 0; j < columns; j += 2 * kLanes) {
      const auto [a, b] = Source::widen({static_cast<const std::byte*>(x), nullptr, 0}, j, 0);
      store_vector(arranged + j, __builtin_shufflevector(a, b, place_of(Format::column(kLane), kNatural)...));
      store_vector(arranged + j + kLanes,
                   __builtin_shufflevector(a, b, place_of(Format::column(kLanes + kLane), kNatural)...));
    }
  }
  static constexpr int place_of(int column, bool natural) {
    return natural ? column : column / 2 + column % 2 * kLanes;
  }

  template <class Format>
  static FERRY_HOST_TARGET void arrange(Type type, const void* x, Index columns, float* arranged) {
    if (type == Type::f32) return arrange_from<Format, F32<Isa>>(x, columns, arranged);
    arrange_from<Format, Bf16<Isa>>(x, columns, arranged);
  }

  // The rows that are read together lie far apart, so that each is followed in memory by the next of its stream.
  template <class Format, int kTokens>
  static FERRY_HOST_TARGET void stream(const Patch& patch, const float* arranged, float* sums) {
    constexpr int kRows = kTokens <= 2 || Isa::kRegisters > 16 ? 4 : 2;
    constexpr Index kLineColumns = kCacheLine * 8 / Format::kBits;
    const Index length = ceil_div(patch.rows, kRows), columns = patch.columns, first = patch.first_column;
    for (Index i = 0; i < length; ++i) {
      Row rows[kRows];
      FERRY_HOST_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = row_of(patch, r * length + i);
      Vector dots[kRows][kRegisterTokens] = {};
#pragma GCC unroll 1
      for (Index j = 0; j < columns; j += kStep) {
        if (kLineColumns <= kStep || (j & (kLineColumns - 1)) == 0) {
          FERRY_HOST_UNROLL for (int r = 0; r < kRows; ++r) {
            FERRY_HOST_UNROLL for (Index c = 0; c < kStep; c += kLineColumns) {
              __builtin_prefetch(rows[r].values + ((first + j + c) * Format::kBits >> 3) + kAhead);
            }
            if constexpr (Format::kBits == 4) __builtin_prefetch(rows[r].scales + ((first + j) >> 5) + 2 * kCacheLine);
          }
        }
        FERRY_HOST_UNROLL for (int r = 0; r < kRows; ++r) {
          FERRY_HOST_UNROLL for (int p = 0; p < kPairs; ++p) {
            const Pair<Isa> weights = Format::widen(rows[r], first + j, p);
            FERRY_HOST_UNROLL for (int t = 0; t < kTokens; ++t) {
              const float* x = arranged + t * columns + j + 2 * p * kLanes;
              dots[r][t] = Isa::fma(weights.first, load_vector<Vector>(x), dots[r][t]);
              Vector& dot = dots[r][kTokens == 1 ? 1 : t];  // One token needs a second sum to hide the latency.
              dot = Isa::fma(weights.second, load_vector<Vector>(x + kLanes), dot);
            }
          }
        }
      }
      FERRY_HOST_UNROLL for (int r = 0; r < kRows; ++r) {
        if constexpr (kTokens == 1) dots[r][0] += dots[r][1];  // The other sums are never read.
        add_totals(dots[r], sums + (r * length + i) * kRegisterTokens);
      }
    }
  }

  template <class Format>
  static FERRY_HOST_TARGET void widen(const Patch& patch, Index first_row, float* panel) {
    const Index first = patch.first_column, end = first + patch.columns;
    for (int r = 0; r < Isa::kPanelRows; ++r) {
      // The pieces of rows are too short for the processor to see the next panel coming.
      const Row row = row_of(patch, first_row + r), next = row_of(patch, first_row + r + Isa::kPanelRows);
      for (Index byte = first * Format::kBits / 8; byte < end * Format::kBits / 8; byte += kCacheLine)
        __builtin_prefetch(next.values + byte, 0, 2);
      if constexpr (Format::kBits == 4) __builtin_prefetch(next.scales + first / kStep);
      float* to = panel + r * kPanelColumns;
      for (Index j = first; j < end; j += kStep) {
        FERRY_HOST_UNROLL for (int p = 0; p < kPairs; ++p, to += 2 * kLanes) {
          const Pair<Isa> weights = Format::widen(row, j, p);
          store_vector(to, weights.first);
          store_vector(to + kLanes, weights.second);
        }
      }
    }
  }

  template <int kTokens>
  static FERRY_HOST_INLINE void multiply_tile(const float* panel, Index columns, const float* arranged, float* sums,
                                              Index pitch) {
    constexpr int kRows = Isa::kPanelRows;
    Vector dots[kRows][kRegisterTokens] = {};
#pragma GCC unroll 1
    for (Index j = 0; j < columns; j += kLanes) {
      Vector weights[kRows];
      FERRY_HOST_UNROLL for (int r = 0; r < kRows; ++r) weights[r] = load_vector<Vector>(panel + r * kPanelColumns + j);
      FERRY_HOST_UNROLL for (int t = 0; t < kTokens; ++t) {
        const Vector x = Isa::in_register(load_vector<Vector>(arranged + t * columns + j));
        FERRY_HOST_UNROLL for (int r = 0; r < kRows; ++r) dots[r][t] = Isa::fma(weights[r], x, dots[r][t]);
      }
    }
    FERRY_HOST_UNROLL for (int r = 0; r < kRows; ++r) add_totals(dots[r], sums + r * pitch);
  }

  static FERRY_HOST_TARGET void multiply_panel(const float* panel, Index columns, const float* arranged, Index tokens,
                                               float* sums) {
    const Index pitch = round_up(tokens, kRegisterTokens);
    for (; tokens >= 4; tokens -= 4, arranged += 4 * columns, sums += 4)
      multiply_tile<4>(panel, columns, arranged, sums, pitch);
    if (tokens == 3) multiply_tile<3>(panel, columns, arranged, sums, pitch);
    if (tokens == 2) multiply_tile<2>(panel, columns, arranged, sums, pitch);
    if (tokens == 1) multiply_tile<1>(panel, columns, arranged, sums, pitch);
  }

  template <class Format>
  static constexpr FormatLoops of() {
    return {
        arrange<Format>, {stream<Format, 1>, stream<Format, 2>, stream<Format, 3>, stream<Format, 4>}, widen<Format>};
  }
};

}  // namespace
}  // namespace ferry::host
