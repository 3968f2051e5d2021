// Integer helpers for host code and for kernels of both kinds.
#pragma once

#include <ferry/types.hpp>

namespace ferry {

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

// By value, since std::min's references make OpenMP move their operands out of registers.
template <class T>
constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr T greater(T a, T b) {
  return a < b ? b : a;
}
constexpr Index clamp_index(Index value, Index low, Index high) { return greater(low, lesser(value, high)); }

}  // namespace ferry
