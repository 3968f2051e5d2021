#pragma once

#include <ferry/context.hpp>
#include <ferry/formats.hpp>

namespace ferry {

/// out[t, n] = sum over c of weights[n, c] * x[t, c].
///
/// x        [tokens, columns] with any row stride; f32 or bf16.
/// weights  [rows, columns]: wide, FP8, MXFP4 or GGUF. An FP8 NaN code is read as some finite value or as NaN.
/// out      [tokens, rows] with any row stride; f32 or bf16. It must not overlap an input.
///
/// Sums are fp32. Barring overflow and underflow, the error is at most
/// (columns + 8) * 2^-23 * sum over c of |weights[n, c] * x[t, c]|, before any rounding to bf16. With bf16 x, a GPU
/// may round GGUF's weights to bf16, which adds 2^-8 of that sum.
///
/// Rows that start on 16-byte boundaries are much faster. Needs at most the 32 MiB of workspace that a context starts
/// with. As with `gemm`, having less can change the last bits.
///
/// All three may instead be f64, with the arithmetic and the bound of `gemm`.
///
/// The tuned kernel takes bf16 x on such boundaries, and weights whose rows start and end on them: bf16, MXFP4, or e4m3
/// in blocks of 128 columns or more; or up to 512 rows of f32, such as a router. With MXFP4 and e4m3, `Activations` can
/// ask it to round x to FP8, under one scale for each token. On random data a row of out then has a relative error, in
/// the 2-norm, under 2^-4. A NaN or infinity in x makes its token's row NaN, and an MXFP4 block whose scale is over
/// 2^14 below its neighbours' loses bits.
///
/// It also takes up to 8 tokens on GGUF's blocks, in multiples of 64 columns, where the matrix has no gaps and starts
/// and ends on such boundaries. It rounds no weight. It reads each x to within 2^-21 of the largest among its 64
/// columns, and exactly if it is within 2^13 of that.
///
/// On Vulkan, that holds for up to 8 tokens of bf16 on GGUF's blocks. More tokens of bf16 on any weights may be scaled
/// into f16's range. That also moves each x by up to 2^-28 of its token's largest, and each weight by up to 2^-21 of
/// its row's largest, or GGUF's by 2^-11 of itself. Where the driver keeps f16's subnormals, the first two are 2^11
/// times less.
///
/// On the host, `Activations` can ask for x to be rounded to int8 for GGUF's blocks. Each x then moves by up to 1/254
/// of the largest among its 32 columns. In both cases a NaN or infinity in x makes its token's row NaN.
FERRY_API void linear(Context& ctx, ConstView x, const Weights& weights, View out);

/// `linear` for each b: out[b] = x[b] * weights[b]^T.
///
/// x        [batch, tokens, columns], with any strides in the first two dimensions.
/// weights  [batch, rows, columns].
/// out      [batch, tokens, rows], likewise. So [tokens, heads, width] arrays serve as they are, by `transpose(0, 1)`.
///
/// Types, the error bound and the workspace are those of `linear`. In a batch of two or more, x is never rounded.
FERRY_API void batched_linear(Context& ctx, ConstView x, const Weights& weights, View out);

/// `linear` with a matrix chosen for each token: out[t] = weights[groups[t]] * x[t].
///
/// x        [tokens, columns] with any row stride, in any order of groups; fewer than 2^31 tokens.
/// groups   [tokens] i32. A group outside the stack gives a row of zeros.
/// weights  [matrices, rows, columns].
/// out      [tokens, rows] with any row stride.
///
/// Types, but for f64, and the error bound are those of `linear`. Needs 12 bytes of workspace a token. The tuned kernel
/// takes under 4096 matrices, and needs at most 2 * (columns + 6) bytes a token, 1 KiB a matrix, and 9 MiB.
FERRY_API void grouped_linear(Context& ctx, ConstView x, ConstView groups, const Weights& weights, View out);

}  // namespace ferry
