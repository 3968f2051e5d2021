// The loops of `RealLoops` that make up a product.
#pragma once

#include "ops/host/vectors.hpp"

namespace ferry::host {
namespace {

template <class Isa, class Real>
struct MatrixLoops {
  using S = Vectors<Isa, Real>;
  using V = typename S::V;
  /// A strip of sums then takes three quarters of the registers.
  static constexpr int kLanes = S::kLanes, kVectors = Isa::kRegisters / 8, kPanel = kVectors * kLanes;

  static FERRY_HOST_TARGET void pack(const Part& from, Index rows, Index columns, const Panels<Real>& panels,
                                     Index ahead) {
    const Panels<Real> to = panels;
    const Index size = size_of(from.type);
    const auto place = [&](Index i, std::size_t j) FERRY_HOST_INLINED {
      return to.data + Index(j / kPanel) * to.panel + i * to.row + j % kPanel;
    };
    if (from.row != 1 || from.column == 1) {
      for (Index i = 0; i < rows; ++i) {
        const Part row = from.at(i);
        S::each(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
          prefetch(row.data, (ahead + j * row.column) * size);
          S::store(place(i, j), S::load_strided(row, j, count));
        });
      }
      return;
    }
    for (Index j = 0; j < columns; j += kLanes) {
      const Part first = from.at(0, j);
      const Index inside = columns - j;
      S::each(rows, [&](Index i, auto count) FERRY_HOST_INLINED {
        V square[kLanes];
        FERRY_HOST_UNROLL for (int c = 0; c < kLanes; ++c) {
          prefetch(first.data, (ahead + c * first.column + i) * size);
          square[c] = c < inside ? S::load(first, c * first.column + i, count) : V{};
        }
        S::transpose(square);
        FERRY_HOST_UNROLL for (int r = 0; r < kLanes; ++r) {
          if (r < count) S::store(place(i + r, j), square[r]);
        }
      });
    }
  }

  static FERRY_HOST_TARGET void pack_pairs(const Part& source, Index rows, Index columns, const Panels<Real>& panels,
                                           Index ahead) {
    using Bits = typename S::Bits;
    const Panels<Real> to = panels;
    Part from = source;
    from.type = Type::bf16;  // as a constant
    const auto place = [&](Index i, std::size_t j) FERRY_HOST_INLINED {
      return to.data + Index(j / kPanel) * to.panel + i / 2 * to.row + j % kPanel;
    };
    if (from.row != 1 || from.column == 1) {
      for (Index i = 0; i < rows; i += 2) {
        const Part even = from.at(i), odd = from.at(lesser(i + 1, rows - 1));
        const Bits kept = Bits{} - (i + 1 < rows);
        S::each(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
          prefetch(even.data, 2 * (ahead + j * from.column)), prefetch(odd.data, 2 * (ahead + j * from.column));
          S::store(place(i, j),
                   V(Bits(S::load_strided(even, j, count)) >> 16 | (Bits(S::load_strided(odd, j, count)) & kept)));
        });
      }
      return;
    }
    for (Index j = 0; j < columns; j += kLanes) {
      const std::byte* first = from.at(0, j).data;
      for (Index i = 0; i < rows; i += 2 * kLanes) {
        const int count = int(lesser<Index>(rows - i, 2 * kLanes));
        V square[kLanes];
        FERRY_HOST_UNROLL for (int c = 0; c < kLanes; ++c) {
          prefetch(first, 2 * (ahead + c * from.column + i));
          square[c] = c < columns - j ? V(Isa::load_halves(first + 2 * (c * from.column + i), count)) : V{};
        }
        S::transpose(square);
        FERRY_HOST_UNROLL for (int r = 0; r < kLanes; ++r) {
          if (2 * r < count) S::store(place(i + 2 * r, j), square[r]);
        }
      }
    }
  }

  template <bool kExact>
  static FERRY_HOST_TARGET void multiply(const Part& a, const Panels<Real>& b, Index rows, Index columns, Index depth,
                                         Real* sums, Index pitch, bool add) {
    for (Index i = 0; i < rows; i += kStripRows) {
      const Strip strip{a.at(i).data,
                        a ? a.row * size_of(a.type) : 0,
                        a.column * Index(sizeof(Real)),
                        lesser<Index>(rows - i, kStripRows),
                        depth,
                        b.row,
                        pitch,
                        add,
                        kExact};
      for (Index j = 0; j < columns; j += kPanel)
        multiply_panel(strip, b.data + j / kPanel * b.panel, columns - j, sums + i * pitch + j);
    }
  }

  static FERRY_HOST_TARGET void dots(const Part& a, const Part& b, Index rows, Index columns, Index depth, Real* sums,
                                     Index pitch, bool add) {
    for (Index j = 0; j < columns; j += kLanes) {
      const Real* right[kLanes];
      FERRY_HOST_UNROLL for (int c = 0; c < kLanes; ++c) right[c] =
          reinterpret_cast<const Real*>(b.data) + lesser(j + c, columns - 1) * b.row;
      for (Index i = 0; i < rows; ++i) {
        const Real* left = reinterpret_cast<const Real*>(a.data) + i * a.row;
        V parts[kLanes] = {};
        for (Index p = 0; p < depth; p += kLanes) {
          const V own = S::load(left + p);
          FERRY_HOST_UNROLL for (int c = 0; c < kLanes; ++c) parts[c] = S::fma(own, S::load(right[c] + p), parts[c]);
        }
        Real* to = sums + i * pitch + j;
        S::store(to, add ? S::load(to) + S::totals(parts) : S::totals(parts));
      }
    }
  }

  static FERRY_HOST_TARGET void long_dots(const Part& a, const Part& b, Index rows, Index columns, Index depth,
                                          Real* sums, Index pitch, bool add) {
    for (Index i = 0; i < rows; i += kDotRows) {
      for (Index j = 0; j < columns; j += kDotColumns) {
        const Index inside[] = {lesser<Index>(rows - i, kDotRows), lesser<Index>(columns - j, kDotColumns)};
        alignas(64) Real tile[round_up(kDotRows * kDotColumns, kLanes)];
        const auto of_type = [&](Type type)
                                 FERRY_HOST_INLINED { dot_tile(type, a.at(i), b.at(j), inside, depth, tile); };
        S::kDouble || a.type == Type::f32 ? of_type(type_of<Real>())
        : a.type == Type::bf16            ? of_type(Type::bf16)
                                          : of_type(Type::f16);
        for (Index r = 0; r < inside[0]; ++r) {
          Real* to = sums + (i + r) * pitch + j;
          for (Index c = 0; c < inside[1]; ++c) to[c] = (add ? to[c] : 0) + tile[r * kDotColumns + c];
        }
      }
    }
  }

 private:
  static constexpr int kDotRows = Isa::kRegisters / 8;

  // Past those inside, the last row of each is repeated.
  static FERRY_HOST_INLINE void dot_tile(Type type, const Part& a, const Part& b, const Index (&inside)[2], Index depth,
                                         Real* tile) {
    constexpr int kGroups = ceil_div(kDotRows * kDotColumns, kLanes);
    const std::byte *left[kDotRows], *right[kDotColumns];
    FERRY_HOST_UNROLL for (int r = 0; r < kDotRows; ++r) left[r] = a.at(lesser<Index>(r, inside[0] - 1)).data;
    FERRY_HOST_UNROLL for (int c = 0; c < kDotColumns; ++c) right[c] = b.at(lesser<Index>(c, inside[1] - 1)).data;
    const Index next = kDotRows * a.row * a.size();
    V parts[kGroups][kLanes] = {};
    S::each(depth, [&](Index p, auto count) FERRY_HOST_INLINED {
      V columns[kDotColumns];
      FERRY_HOST_UNROLL for (int c = 0; c < kDotColumns; ++c) columns[c] = S::load(type, right[c], p, count);
      FERRY_HOST_UNROLL for (int r = 0; r < kDotRows; ++r) {
        prefetch(left[r], p * size_of(type) + next);
        const V own = S::load(type, left[r], p, count);
        FERRY_HOST_UNROLL for (int c = 0; c < kDotColumns; ++c) {
          V& part = parts[(r * kDotColumns + c) / kLanes][(r * kDotColumns + c) % kLanes];
          part = S::fma(own, columns[c], part);
        }
      }
    });
    FERRY_HOST_UNROLL for (int g = 0; g < kGroups; ++g) S::store(tile + g * kLanes, S::totals(parts[g]));
  }

  struct Strip {
    const std::byte* a;
    Index a_row, a_column;  // in bytes
    Index rows, depth, b_row, pitch;
    bool add, exact;
  };

  template <int kWide = kVectors>
  static FERRY_HOST_INLINE void multiply_panel(const Strip& strip, const Real* b, Index columns, Real* sums) {
    if constexpr (kWide > 1) {
      if (columns <= (kWide - 1) * kLanes) return multiply_panel<kWide - 1>(strip, b, columns, sums);
    }
    const int last = strip.exact ? int(lesser<Index>(columns - (kWide - 1) * kLanes, kLanes)) : kLanes;
    if (strip.rows > 4) return multiply_tile<6, kWide>(strip, b, sums, last);
    strip.rows > 2 ? multiply_tile<4, kWide>(strip, b, sums, last) : multiply_tile<2, kWide>(strip, b, sums, last);
  }

  // Past the strip, its last row is repeated. The next strip of a is prefetched, and of exact sums too.
  // `last` lanes of each row's last vector are stored.
  template <int kRows, int kWide>
  static FERRY_HOST_TARGET __attribute__((noinline)) void multiply_tile(const Strip& strip, const Real* b, Real* sums,
                                                                        int last) {
    constexpr Index kLine = kCacheLine / sizeof(Real);
    const Index a_column = strip.a_column, b_row = strip.b_row, next = kStripRows * strip.a_row;
    const std::byte* a[kRows];
    FERRY_HOST_UNROLL for (int r = 0; r < kRows; ++r) a[r] = strip.a + lesser<Index>(r, strip.rows - 1) * strip.a_row;
    V tile[kRows][kWide] = {};
    Index at = 0;
    for (Index left = strip.depth; left > 0; left -= kLine) {
      FERRY_HOST_UNROLL for (int r = 0; r < kRows; ++r) prefetch(a[r] + at, next);
#pragma GCC unroll 1
      for (Index p = lesser(left, kLine); p > 0; --p, at += a_column, b += b_row) {
        V right[kWide];
        FERRY_HOST_UNROLL for (int w = 0; w < kWide; ++w) right[w] = S::load(b + w * kLanes);
        FERRY_HOST_UNROLL for (int r = 0; r < kRows; ++r) {
          const V own = S::all(load_vector<Real>(a[r] + at));
          FERRY_HOST_UNROLL for (int w = 0; w < kWide; ++w) tile[r][w] = S::fma(own, right[w], tile[r][w]);
        }
      }
    }
    const Index pitch = strip.pitch;
    const bool add = strip.add, exact = strip.exact;
    const Index rows = exact ? strip.rows : kRows;
    FERRY_HOST_UNROLL for (int r = 0; r < kRows; ++r) {
      if (r >= rows) break;
      FERRY_HOST_UNROLL for (int w = 0; w < kWide; ++w) {
        Real* to = sums + r * pitch + w * kLanes;
        if (exact && w * kLanes % kLine == 0) prefetch(to, kStripRows * pitch * Index(sizeof(Real)));
        if (w + 1 == kWide && last < kLanes) {
          S::store(to, add ? S::load(to, last) + tile[r][w] : tile[r][w], last);
        } else {
          S::store(to, add ? S::load(to) + tile[r][w] : tile[r][w]);
        }
      }
    }
  }
};

}  // namespace
}  // namespace ferry::host
