#include <ferry/gemm.hpp>

#include "offload/call.hpp"
#include "offload/driver/blas.hpp"
#include "ops/gemm/kernels.hpp"

namespace ferry {
namespace {

template <class Void>
BasicView<Void> with_batch(const BasicView<Void>& matrix) {
  if (matrix.rank() == 3) return matrix;
  return {
      matrix.data(), matrix.type(), {1, matrix.extent(0), matrix.extent(1)}, {0, matrix.stride(0), matrix.stride(1)}};
}

// The transposes of these matrices as BLAS would be given them, if it can be.
std::optional<BlasGemm::Operand> as_operand(const ConstView& matrices) {
  for (const int along : {2, 1}) {
    const int across = 3 - along;
    const Index leading = matrices.extent(across) == 1 ? matrices.extent(along) : matrices.stride(across);
    if ((matrices.stride(along) == 1 || matrices.extent(along) == 1) && leading >= matrices.extent(along) &&
        greater(leading, matrices.extent(across)) <= INT32_MAX)
      return BlasGemm::Operand{matrices.data(), along == 1, int(leading), matrices.stride(0)};
  }
  return std::nullopt;
}

bool hand_over(Call& call, const GemmCall& g) {
  const auto a = as_operand(g.a), b = as_operand(g.b), c = as_operand(g.c);
  if (g.a.size() == 0 || g.c.size() == 0 || g.c.extent(0) > INT32_MAX || !a || !b || !c || c->transposed) return false;
  return call.run_vendor({g.a.type(), g.c.type(), int(g.c.extent(2)), int(g.c.extent(1)), int(g.a.extent(2)),
                          int(g.c.extent(0)), g.alpha, g.beta, *b, *a, *c});
}

}  // namespace

// Every kernel prefers a c whose rows are runs, which a column-major one's transpose has.
void run_gemm(Call& call, GemmCall g) {
  if (g.c.stride(1) < g.c.stride(2))
    g = {g.alpha, g.b.transpose(1, 2), g.a.transpose(1, 2), g.beta, g.c.transpose(1, 2)};
  if (g.alpha == 0) g.a = g.a.slice(2, 0, 0), g.b = g.b.slice(1, 0, 0);
  if (g.a.extent(2) == 0) g.alpha = 0;
  if (!hand_over(call, g))
    call.run_portable([&](const Launch& launch) { (launch.offload ? gemm_omp : gemm_on_host)(launch, g); });
}

void gemm(Context& ctx, double alpha, ConstView a, ConstView b, double beta, View c) {
  Call call{ctx, "gemm"};
  const bool batched = a.rank() == 3;
  const auto shape = [&](Index rows, Index columns) {
    return batched ? Shape{a.extent(0), rows, columns} : Shape{rows, columns};
  };
  call.strided("a", a, {Type::f64, Type::f32, Type::bf16}, shape(kAny, kAny));
  call.strided("b", b, {a.type()}, shape(a.extent(batched + 1), kAny));
  call.strided("c", c, {a.type() == Type::bf16 && c.type() == Type::f32 ? Type::f32 : a.type()},
               shape(a.extent(batched), b.extent(batched + 1)));
  call.writes("c");
  run_gemm(call, {alpha, with_batch(a), with_batch(b), beta, with_batch(c)});
}

void gemm_strided_batched(Context& ctx, Type type, Layout layout, Transpose transpose_a, Transpose transpose_b, Index m,
                          Index n, Index k, double alpha, const void* a, Index lda, Index stride_a, const void* b,
                          Index ldb, Index stride_b, double beta, void* c, Index ldc, Index stride_c, Index batch) {
  const Call call{ctx, "gemm"};
  for (const auto& [name, size] : {std::pair{"m", m},
                                   {"n", n},
                                   {"k", k},
                                   {"batch", batch},
                                   {"stride_a", stride_a},
                                   {"stride_b", stride_b},
                                   {"stride_c", stride_c}})
    call.require(size >= 0, "{} is {}; expected 0 or more", name, size);
  const auto view = [&]<class Void>(const char* name, Void* data, Transpose transpose, Index rows, Index columns,
                                    Index leading, Index stride) {
    const bool by_rows = (layout == Layout::row_major) == (transpose == Transpose::no);
    const Index least = greater<Index>(by_rows ? columns : rows, 1);
    call.require(leading >= least, "{} is {}; expected at least {}", name, leading, least);
    return BasicView<Void>{data, type, {batch, rows, columns}, {stride, by_rows ? leading : 1, by_rows ? 1 : leading}};
  };
  const ConstView left = view("lda", a, transpose_a, m, k, lda, stride_a);
  const ConstView right = view("ldb", b, transpose_b, k, n, ldb, stride_b);
  gemm(ctx, alpha, left, right, beta, view("ldc", c, Transpose::no, m, n, ldc, stride_c));
}

}  // namespace ferry
