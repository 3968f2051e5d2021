#include <ferry/gemm.hpp>

#include "offload/call.hpp"
#include "offload/driver/blas.hpp"
#include "ops/gemm/kernels.hpp"

namespace ferry {
namespace {

constexpr auto kTypes = {Type::f64, Type::f32, Type::f16, Type::bf16};

Type result_type(const ConstView& in, const ConstView& out) {
  return size_of(in.type()) == 2 && out.type() == Type::f32 ? Type::f32 : in.type();
}

template <class Void>
BasicView<Void> with_batch(const BasicView<Void>& matrix) {
  if (!matrix || matrix.rank() == 3) return matrix;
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
  if (g.is_fused()) return false;
  const auto a = as_operand(g.a), b = as_operand(g.b), c = as_operand(g.c);
  if (g.a.size() == 0 || g.c.size() == 0 || g.c.extent(0) > INT32_MAX || !a || !b || !c || c->transposed) return false;
  return call.run_vendor({g.a.type(), g.c.type(), int(g.c.extent(2)), int(g.c.extent(1)), int(g.a.extent(2)),
                          int(g.c.extent(0)), g.alpha, g.beta, *b, *a, *c});
}

}  // namespace

GemmCall GemmCall::part(int dimension, Index first, Index count) const {
  const auto cut = [&](const auto& view) { return view ? view.slice(dimension, first, count) : view; };
  return {alpha,     dimension == 1 ? cut(a) : a, dimension == 2 ? cut(b) : b, beta, cut(c), cut(bias), cut(addend),
          activation};
}

// Every kernel prefers a c whose rows are runs, which a column-major one's transpose has.
GemmCall prepared(GemmCall g) {
  if (g.c.stride(1) < g.c.stride(2)) g = transposed(g);
  if (g.alpha == 0) g.a = g.a.slice(2, 0, 0), g.b = g.b.slice(1, 0, 0);
  if (g.a.extent(2) == 0) g.alpha = 0;
  return g;
}

void run_gemm(Call& call, const GemmCall& arguments) {
  const GemmCall g = prepared(arguments);
  call.allow_portable();
  if (!hand_over(call, g)) call.run(g, gemm_omp);
}

void gemm(Context& ctx, double alpha, ConstView a, ConstView b, double beta, View c) {
  Call call{ctx, "gemm"};
  const bool batched = a.rank() == 3;
  const auto shape = [&](Index rows, Index columns) {
    return batched ? Shape{a.extent(0), rows, columns} : Shape{rows, columns};
  };
  call.strided("a", a, kTypes, shape(kAny, kAny));
  call.strided("b", b, {a.type()}, shape(a.extent(batched + 1), kAny));
  call.strided("c", c, {result_type(a, c)}, shape(a.extent(batched), b.extent(batched + 1)));
  call.writes("c");
  run_gemm(call, {alpha, with_batch(a), with_batch(b), beta, with_batch(c)});
}

void dense(Context& ctx, ConstView x, ConstView weights, ConstView bias, Activation activation, ConstView addend,
           View out) {
  Call call{ctx, "dense"};
  call.strided("x", x, kTypes, {kAny, kAny});
  call.strided("weights", weights, {x.type()}, {kAny, x.extent(1)});
  const Index tokens = x.extent(0), rows = weights.extent(0);
  call.strided("out", out, {result_type(x, out)}, {tokens, rows});
  if (bias) call.strided("bias", bias, {out.type()}, {rows});
  if (addend) call.strided("addend", addend, {out.type()}, out.extents());
  call.writes("out", {"addend"});
  if (bias) bias = {bias.data(), bias.type(), {1, tokens, rows}, {0, 0, bias.stride(0)}};
  run_gemm(call, {1, with_batch(x), with_batch(weights.transpose(0, 1)), 0, with_batch(out), bias, with_batch(addend),
                  activation});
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
