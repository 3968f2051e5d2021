// What is to become of a product's sums, for kernels of both kinds.
#pragma once

#include "offload/numbers.hpp"
#include "ops/gemm/kernels.hpp"

namespace ferry::gemms {

/// A batch of matrices as plain data.
struct Matrices {
  static Matrices of(const ConstView& view) {
    if (!view) return {};
    return {const_cast<void*>(view.data()), view.stride(0), view.stride(1), view.stride(2)};
  }
  FERRY_IN_KERNEL Index at(Index b, Index i, Index j) const { return b * batch + i * row + j * column; }

  void* data;
  Index batch, row, column;
};

/// c = activation(alpha * sum + beta * c + bias) + addend, with all three of one type.
template <class Real>
struct Epilogue {
  static Epilogue of(const GemmCall& g) {
    return {Matrices::of(g.c), Matrices::of(g.bias), Matrices::of(g.addend), Real(g.alpha), Real(g.beta),
            g.c.type(),        g.activation};
  }
  /// Sums as they are, in a contiguous array.
  static Epilogue partial(Real* sums, Index rows, Index columns) {
    return {{sums, rows * columns, columns, 1}, {}, {}, 1, 0, type_of<Real>(), Activation::identity};
  }

  constexpr bool scales_only() const {
    return beta == 0 && !bias.data && !addend.data && activation == Activation::identity;
  }

  Matrices c, bias, addend;
  Real alpha, beta;
  Type type;
  Activation activation;
};

}  // namespace ferry::gemms
