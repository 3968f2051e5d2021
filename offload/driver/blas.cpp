#include "offload/driver/blas.hpp"

#include "offload/text.hpp"

namespace ferry {
namespace {

// Values of the two interfaces, which their ABIs fix.
constexpr int kCudaSumF32 = 68, kCudaSumF64 = 70, kCudaAnyAlgorithm = -1, kRocmPlain = 111, kRocmNoAtomics = 0;

int code_of(Type type, bool amd) {
  if (type == Type::f64) return amd ? 152 : 1;
  if (type == Type::f32) return amd ? 151 : 0;
  if (type == Type::f16) return amd ? 150 : 2;
  return amd ? 168 : 14;
}

// A copy that the program has already loaded comes first.
SharedLibrary find_blas(bool amd, int flags = RTLD_NOLOAD) {
  const SharedLibrary library =
      amd ? SharedLibrary{{"librocblas.so", "librocblas.so.5", "librocblas.so.4", "librocblas.so.3"}, flags}
          : SharedLibrary{{"libcublas.so.13", "libcublas.so.12", "libcublas.so.11"}, flags};
  return library || flags == 0 ? library : find_blas(amd, 0);
}

}  // namespace

VendorBlas::VendorBlas(bool amd) : amd_(amd), library_(find_blas(amd)) {}

VendorBlas::~VendorBlas() {
  if (handle_) library_.call(amd_ ? "rocblas_destroy_handle" : "cublasDestroy_v2", handle_);
}

template <class... Arguments>
void VendorBlas::must(const char* function, Arguments... arguments) const {
  if (const int status = library_.call(function, arguments...)) fail("{} failed with status {}", function, status);
}

void VendorBlas::gemm(const BlasGemm& p, void* stream) {
  if (!handle_) {
    must(amd_ ? "rocblas_create_handle" : "cublasCreate_v2", &handle_);
    if (amd_) must("rocblas_set_atomics_mode", handle_, kRocmNoAtomics);
  }
  must(amd_ ? "rocblas_set_stream" : "cublasSetStream_v2", handle_, stream);
  const bool f64 = p.in == Type::f64;
  const float singles[] = {float(p.alpha), float(p.beta)};
  const void* alpha = f64 ? static_cast<const void*>(&p.alpha) : singles;
  const void* beta = f64 ? static_cast<const void*>(&p.beta) : singles + 1;
  const int in = code_of(p.in, amd_), out = code_of(p.out, amd_);
  const auto &a = p.a, &b = p.b, &c = p.c;
  void* const result = const_cast<void*>(c.data);
  if (amd_) {
    must("rocblas_gemm_strided_batched_ex", handle_, kRocmPlain + a.transposed, kRocmPlain + b.transposed, p.m, p.n,
         p.k, alpha, a.data, in, a.leading, a.stride, b.data, in, b.leading, b.stride, beta, c.data, out, c.leading,
         c.stride, result, out, c.leading, c.stride, p.batch, code_of(f64 ? Type::f64 : Type::f32, true), 0, 0, 0U);
  } else {
    must("cublasGemmStridedBatchedEx", handle_, int{a.transposed}, int{b.transposed}, p.m, p.n, p.k, alpha, a.data, in,
         a.leading, a.stride, b.data, in, b.leading, b.stride, beta, result, out, c.leading, c.stride, p.batch,
         f64 ? kCudaSumF64 : kCudaSumF32, kCudaAnyAlgorithm);
  }
}

}  // namespace ferry
