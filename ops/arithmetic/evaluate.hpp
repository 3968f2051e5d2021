// A formula's value for one element.
#pragma once

#include "ops/arithmetic/formula.hpp"
#include "ops/arithmetic/functions.hpp"
#include "ops/common/elements.hpp"

namespace ferry {

/// values[index], without an address.
template <class T, int kCount>
FERRY_INLINE T picked(const T (&values)[kCount], int index) {
  T value = values[0];
  FERRY_UNROLL for (int i = 1; i < kCount; ++i) {
    const T other = values[i];
    value = index == i ? other : value;
  }
  return value;
}

/// The stack is four registers, whose top is `a`.
template <class Real>
FERRY_INLINE Real evaluate(const Formula& formula, const Real (&inputs)[Formula::kInputs]) {
  Real a = 0, b = 0, c = 0, d = 0;
  for (int i = 0; formula.kind(i) != Term::end; ++i) {
    const Term::Kind kind = formula.kind(i);
    const int index = formula.index(i);
    if (kind <= Term::constant) {
      d = c, c = b, b = a;
      a = kind == Term::input ? picked(inputs, index) : converted<Real>(picked(formula.constants, index));
    } else if (kind == Term::unary) {
      a = applied(Unary(index), a);
    } else if (kind == Term::binary) {
      a = applied(Binary(index), b, a), b = c, c = d;
    } else {
      a = c != 0 ? b : a, b = d;
    }
  }
  return a;
}

}  // namespace ferry
