// The loops of `RealLoops` that take a block element by element.
#pragma once

#include "ops/host/functions.hpp"

namespace ferry::host {
namespace {

template <class Isa, class Real>
struct BlockLoops {
  using S = Vectors<Isa, Real>;
  using F = Functions<Isa, Real>;
  using V = typename S::V;

  // NOLINTBEGIN(misc-redundant-expression): v == v asks for a number
#define FERRY_CASE(operation, ...)                                                                                   \
  case operation:                                                                                                    \
    return each(                                                                                                     \
               rows, columns, out,                                                                                   \
               [](V a, [[maybe_unused]] V b = V{}) FERRY_HOST_INLINED -> V { return __VA_ARGS__; }, FERRY_OPERANDS), \
           true

#define FERRY_OPERANDS x
  static FERRY_HOST_TARGET bool unary(Unary operation, const Part& x, Index rows, Index columns, const Part& out) {
    switch (operation) {
      FERRY_CASE(Unary::identity, a);
      FERRY_CASE(Unary::relu, a < 0 ? V{} : a);
      FERRY_CASE(Unary::gelu, F::gelu(a));
      FERRY_CASE(Unary::gelu_tanh, F::gelu_tanh(a));
      FERRY_CASE(Unary::tanh, F::tanh(a));
      FERRY_CASE(Unary::silu, F::gated(a, a));
      FERRY_CASE(Unary::sigmoid, F::gated(S::all(1), a));
      FERRY_CASE(Unary::softplus, F::softplus(a));
      FERRY_CASE(Unary::elu, a > 0 ? a : F::expm1(a));
      FERRY_CASE(Unary::hard_swish, a <= -3 ? V{} : a >= 3 ? a : a * (a + 3) * Real(1.0 / 6));
      FERRY_CASE(Unary::negate, -a);
      FERRY_CASE(Unary::abs, S::abs(a));
      FERRY_CASE(Unary::sqrt, Isa::sqrt(a));
      FERRY_CASE(Unary::exp, F::exp_of_any(a));
      FERRY_CASE(Unary::erf, F::erf(a));
      FERRY_CASE(Unary::is_nan, a == a ? V{} : S::all(1));
      default:
        return false;
    }
  }
#undef FERRY_OPERANDS

#define FERRY_OPERANDS x, y
  static FERRY_HOST_TARGET bool binary(Binary operation, const Part& x, const Part& y, Index rows, Index columns,
                                       const Part& out) {
    switch (operation) {
      FERRY_CASE(Binary::add, a + b);
      FERRY_CASE(Binary::subtract, a - b);
      FERRY_CASE(Binary::multiply, a * b);
      FERRY_CASE(Binary::divide, a / b);
      FERRY_CASE(Binary::maximum, b == b ? S::max(a, b) : b);
      FERRY_CASE(Binary::minimum, b == b ? (b < a ? b : a) : b);
      FERRY_CASE(Binary::prelu, a < 0 ? a * b : a);
      FERRY_CASE(Binary::less, a < b ? S::all(1) : V{});
      FERRY_CASE(Binary::greater, a > b ? S::all(1) : V{});
      default:
        return false;
    }
  }
#undef FERRY_OPERANDS
#undef FERRY_CASE
  // NOLINTEND(misc-redundant-expression)

  static FERRY_HOST_TARGET void select(const Part& condition, const Part& x, const Part& y, Index rows, Index columns,
                                       const Part& out) {
    each(rows, columns, out, [](V holds, V a, V b) FERRY_HOST_INLINED { return holds != 0 ? a : b; }, condition, x, y);
  }

  static FERRY_HOST_TARGET void copy_rows(const Part& source, Index rows, Index columns, Real* to, Index pitch) {
    const Part from = source;
    const bool plain = from.type == type_of<Real>();
    S::each(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
      const auto down = [&](auto read) FERRY_HOST_INLINED {
        for (Index i = 0; i < rows; ++i) S::store(to + i * pitch + j, read(i), count);
      };
      if (!from) return down([](Index) FERRY_HOST_INLINED { return V{}; });
      if (!plain || from.column > 2 || from.column < 1)
        return down([&](Index i) FERRY_HOST_INLINED { return S::load_strided(from.at(i), j, count); });
      const Real* first = reinterpret_cast<const Real*>(from.data) + j * from.column;
      if (from.column == 1)
        return down([&](Index i) FERRY_HOST_INLINED { return S::load(first + i * from.row, count); });
      down([&](Index i) FERRY_HOST_INLINED { return S::load_alternate(first + i * from.row, count); });
    });
  }

 private:
  struct Operand {
    template <class Count>
    FERRY_HOST_INLINE V load(Index i, Index j, Count count) const {
      return repeats ? S::all(data[i * row]) : S::load(data + i * row + j, count);
    }
    const Real* data;
    Index row;
    bool repeats;
  };

  template <class Function, class... Parts>
  static FERRY_HOST_INLINE void each(Index rows, Index columns, const Part& out, Function function,
                                     const Parts&... parts) {
    if (out.row == columns && ((parts.row == columns * parts.column) && ...)) columns *= rows, rows = 1;
    over(rows, columns, reinterpret_cast<Real*>(out.data), out.row, function,
         Operand{reinterpret_cast<const Real*>(parts.data), parts.row, parts.column == 0}...);
  }

  template <class Function, class... Operands>
  static FERRY_HOST_INLINE void over(Index rows, Index columns, Real* out, Index pitch, Function function,
                                     Operands... operands) {
    for (Index i = 0; i < rows; ++i)
      S::each(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
        S::store(out + i * pitch + j, function(operands.load(i, j, count)...), count);
      });
  }
};

}  // namespace
}  // namespace ferry::host
