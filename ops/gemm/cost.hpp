// What the cost models of the portable and the tuned `gemm` share.
#pragma once

#include <cmath>

#include "ops/gemm/kernels.hpp"

namespace ferry::gemms {

/// Of work that overlaps, though not perfectly.
template <class... Time>
double overlapped(Time... times) {
  return std::cbrt(((times * times * times) + ...));
}

inline double memory_nanoseconds(const GemmCall& g, int compute_units) {
  constexpr double kRead = 0.045, kWritten = 0.03;  // for a byte, in one compute unit
  return (double(g.a.size() + g.b.size()) * kRead + double(g.c.size()) * kWritten) * double(size_of(g.a.type())) /
         compute_units;
}

/// How a, or b^T, lies in memory.
struct Lines {
  explicit Lines(const ConstView& view)
      : rows(view.extent(1)),
        turned(rows > 1 && (view.extent(2) == 1 || view.stride(1) < view.stride(2))),
        bytes(view.extent(turned ? 1 : 2) * size_of(view.type())) {
    const auto step = [&](int d) { return view.extent(d) > 1 ? view.stride(d) * size_of(view.type()) : 0; };
    const Index bits = step(0) | step(turned ? 2 : 1) | Index(std::uintptr_t(view.data()) % 16) | 128;
    alignment = bits & -bits;
  }

  Index rows;
  bool turned;             ///< Whether a line is a column.
  Index bytes, alignment;  ///< Of a line. The latter is at most 128.
};

/// The room for a plan's sums, if it has splits.
inline Index partial_bytes(const GemmCall& g, Index splits) {
  return splits > 1 ? splits * g.c.size() * greater<Index>(size_of(g.a.type()), 4) : 0;
}
inline Index most_splits(const GemmCall& g, Index room) { return greater<Index>(2 * room / partial_bytes(g, 2), 1); }

}  // namespace ferry::gemms
