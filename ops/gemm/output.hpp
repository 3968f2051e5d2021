// What becomes of a product's sums, in every portable kernel.
#pragma once

#include "offload/omp/real.hpp"
#include "ops/common/activation.hpp"
#include "ops/gemm/epilogue.hpp"

namespace ferry::gemms {

template <class Real>
struct Output : Epilogue<Real> {
  using Base = Epilogue<Real>;
  using Base::c, Base::bias, Base::addend, Base::alpha, Base::beta, Base::type, Base::activation;

  static Output of(const GemmCall& g) { return {Base::of(g)}; }
  static Output partial(Real* sums, Index rows, Index columns) { return {Base::partial(sums, rows, columns)}; }

  FERRY_INLINE Real read(const Matrices& from, Index at) const {
    if (sizeof(Real) == 4 && type == Type::f16) return real_at(static_cast<const f16*>(from.data), at);
    return read_real<Real>(type, from.data, at);
  }
  FERRY_INLINE void write(Index at, Real value) const {
    if (sizeof(Real) == 8 || type == Type::f32) {
      static_cast<Real*>(c.data)[at] = value;
    } else {
      static_cast<std::uint16_t*>(c.data)[at] = narrow(value);
    }
  }
  /// As `write`, with the choice of type outside the loop.
  FERRY_INLINE void write_each(Index at, Index step, int count, const Real* values, int values_step) const {
    if (sizeof(Real) == 8 || type == Type::f32) {
#pragma GCC unroll 4
      for (int i = 0; i < count; ++i) static_cast<Real*>(c.data)[at + i * step] = values[i * values_step];
    } else {
#pragma GCC unroll 4
      for (int i = 0; i < count; ++i)
        static_cast<std::uint16_t*>(c.data)[at + i * step] = narrow(values[i * values_step]);
    }
  }
  FERRY_INLINE std::uint16_t narrow(Real value) const {
    const std::uint32_t half = narrow_f16(float(value), 0), brain = narrow_bf16(float(value), 0);
    return std::uint16_t(type == Type::f16 ? half : brain);
  }
  FERRY_INLINE Real finished(Real sum, Index b, Index i, Index j) const {
    Real value = alpha * sum;
    if (beta != 0) value += beta * read(c, c.at(b, i, j));
    if (bias.data) value += read(bias, bias.at(b, i, j));
    value = activated(activation, value);
    return addend.data ? value + read(addend, addend.at(b, i, j)) : value;
  }
};

/// Calls `function` with a value of the C++ type of f64, f32, f16 or bf16.
template <class Function>
void with_operand_type(Type type, Function function) {
  type == Type::f16 ? function(f16{}) : with_stored_type(type, function);
}

}  // namespace ferry::gemms
