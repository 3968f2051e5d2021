#pragma once

#include "benchmarks/node/side.hpp"
#include "offload/driver/blas.hpp"

namespace ferry::bench::node {

/// The vendor's BLAS on a GPU's own stream. It is not needed to run the other cases.
class Blas : public VendorBlas {
 public:
  explicit Blas(NativeSide& gpu) : VendorBlas(gpu.is_amd()), gpu_(gpu) {}

  // The library counts by columns, where the product is b * a^T.
  void multiply(const Gemm& p) {
    const int n = int(p.size);
    gemm({p.operand_type(), p.sum_type(), n, n, n, 1, 1, 0, {p.b, false, n}, {p.a, true, n}, {p.c, false, n}},
         gpu_.select());
    gpu_.wait();
  }

 private:
  NativeSide& gpu_;
};

}  // namespace ferry::bench::node
