#pragma once

#include <ferry/context.hpp>
#include <ferry/elementwise.hpp>

namespace ferry {

/// c = alpha * a * b + beta * c, for one product or a batch.
///
/// a  [m, k] or [batch, m, k]; f64, f32, f16 or bf16.
/// b  [k, n] or [batch, k, n], of a's type.
/// c  [m, n] or [batch, m, n], of a's type; or f32 under f16 or bf16. It must not overlap an input or itself.
///
/// Strides are any from 0 up, so either layout, a transpose, a slice with steps and one matrix for a whole batch are
/// all views. As in BLAS, c is not read if beta is 0, and a and b are not if alpha is 0.
///
/// Arithmetic, alpha and beta included, is fp64 for f64 (u = 2^-53) and otherwise fp32 (u = 2^-24). Barring overflow
/// and underflow, the error is at most (k + 4) * 2u * (|alpha| * |a| * |b| + |beta| * |c|), before any rounding to
/// 16 bits. f32 is never rounded to TF32.
///
/// Needs no workspace, but uses up to 20 MiB to split a long k. The splits are added in a fixed order, so
/// results repeat bit for bit; they may differ in a context with less workspace than that.
FERRY_API void gemm(Context& ctx, double alpha, ConstView a, ConstView b, double beta, View c);

/// A dense layer in one step: out[t, n] = activation(sum over c of x[t, c] * weights[n, c] + bias[n]) + addend[t, n].
///
/// x        [tokens, columns]; f64, f32, f16 or bf16.
/// weights  [rows, columns], of x's type.
/// bias     [rows], of out's type; optional.
/// addend   [tokens, rows], of out's type; optional.
/// out      [tokens, rows], of x's type; or f32 under f16 or bf16. It may be `addend`.
///
/// Strides, arithmetic and workspace are those of `gemm`. With s = |x| * |weights|^T + |bias|, the error is at most
/// (columns + 12) * 3u * s + 2u * |addend|, before any rounding to 16 bits.
FERRY_API void dense(Context& ctx, ConstView x, ConstView weights, ConstView bias, Activation activation,
                     ConstView addend, View out);

enum class Layout { row_major, column_major };
enum class Transpose { no, yes };

/// The same with BLAS's arguments, for arrays of one type. Strides count the elements from one matrix to the next.
/// Throws Error for a negative size or stride, or a leading dimension that is less than BLAS allows.
FERRY_API void gemm_strided_batched(Context& ctx, Type type, Layout layout, Transpose transpose_a,
                                    Transpose transpose_b, Index m, Index n, Index k, double alpha, const void* a,
                                    Index lda, Index stride_a, const void* b, Index ldb, Index stride_b, double beta,
                                    void* c, Index ldc, Index stride_c, Index batch);

template <class T>
void gemm(Context& ctx, Layout layout, Transpose transpose_a, Transpose transpose_b, Index m, Index n, Index k,
          double alpha, const T* a, Index lda, const T* b, Index ldb, double beta, T* c, Index ldc) {
  gemm_strided_batched(ctx, type_of<T>(), layout, transpose_a, transpose_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta,
                       c, ldc, 0, 1);
}

}  // namespace ferry
