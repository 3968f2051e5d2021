// What becomes of a product's sums, in every portable kernel.
#pragma once

#include "offload/omp/real.hpp"
#include "ops/common/activation.hpp"
#include "ops/gemm/kernels.hpp"

namespace ferry::gemms {

/// A batch of matrices as plain data.
struct Matrices {
  static Matrices of(const ConstView& view) {
    if (!view) return {};
    return {const_cast<void*>(view.data()), view.stride(0), view.stride(1), view.stride(2)};
  }
  FERRY_INLINE Index at(Index b, Index i, Index j) const { return b * batch + i * row + j * column; }

  void* data;
  Index batch, row, column;
};

/// c = activation(alpha * sum + beta * c + bias) + addend, with all three of one type.
template <class Real>
struct Output {
  static Output of(const GemmCall& g) {
    return {Matrices::of(g.c), Matrices::of(g.bias), Matrices::of(g.addend), Real(g.alpha), Real(g.beta),
            g.c.type(),        g.activation};
  }
  /// Sums as they are, in a contiguous array.
  static Output partial(Real* sums, Index rows, Index columns) {
    return {{sums, rows * columns, columns, 1}, {}, {}, 1, 0, type_of<Real>(), Activation::identity};
  }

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

  Matrices c, bias, addend;
  Real alpha, beta;
  Type type;
  Activation activation;
};

/// Calls `function` with a value of the C++ type of f64, f32, f16 or bf16.
template <class Function>
void with_operand_type(Type type, Function function) {
  type == Type::f16 ? function(f16{}) : with_stored_type(type, function);
}

}  // namespace ferry::gemms
