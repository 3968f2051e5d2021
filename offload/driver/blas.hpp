#pragma once

#include "offload/driver/driver.hpp"

namespace ferry {

/// A strided batch of products in BLAS's terms: column-major, with 32-bit sizes.
struct BlasGemm {
  struct Operand {
    const void* data;
    bool transposed;
    int leading;
    Index stride;
  };
  Type in, out;
  int m, n, k, batch;
  double alpha, beta;
  Operand a, b, c;
};

/// cuBLAS or rocBLAS, if the dynamic linker finds it. It is not needed to build. Its GPU must be current when it
/// multiplies, and when it is destroyed.
class VendorBlas {
 public:
  explicit VendorBlas(bool amd);
  VendorBlas(const VendorBlas&) = delete;
  VendorBlas& operator=(const VendorBlas&) = delete;
  ~VendorBlas();

  explicit operator bool() const { return bool(library_); }
  const char* name() const { return amd_ ? "rocBLAS" : "cuBLAS"; }
  /// Queues it on the stream.
  void gemm(const BlasGemm& product, void* stream);

 private:
  template <class... Arguments>
  void must(const char* function, Arguments... arguments) const;

  bool amd_;
  SharedLibrary library_;
  void* handle_ = nullptr;
};

}  // namespace ferry
