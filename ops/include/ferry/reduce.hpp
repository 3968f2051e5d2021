// Arithmetic is fp64 for f64 (u = 2^-53), and otherwise fp32 (u = 2^-24).
#pragma once

#include <ferry/context.hpp>

namespace ferry {

enum class Reduction { sum, sum_of_squares, max, min, max_abs, mean, product };

/// out[i] = the reduction of x[i, :]. For a whole array, pass it as one row.
///
/// x    [rows, columns] with any row stride; f64, f32 or bf16.
/// out  [rows]; f64 for f64, and otherwise f32. It must not overlap x.
///
/// A NaN makes its row's result NaN. With no columns, max is -infinity, min is infinity, the mean is NaN, the
/// product is 1 and the others are 0. Barring overflow and underflow, the error of a sum, mean or product is at most
/// (columns + 2) * u times that of its terms' magnitudes, and the rest are exact. Needs at most 1 MiB of workspace.
FERRY_API void reduce(Context& ctx, Reduction reduction, ConstView x, View out);

/// Reduces x over each dimension in which out's extent is 1.
///
/// x    of any rank and strides; f64, f32, bf16, i32 or i64.
/// out  of x's rank and type; or f32 under bf16. It must not overlap x.
///
/// Arithmetic is fp64, or in 64-bit integers that wrap. The rest is as in `reduce`.
FERRY_API void reduce_over(Context& ctx, Reduction reduction, ConstView x, View out);

/// out[i, :] = exp(x[i, :]) / the sum of those.
///
/// x, out  [rows, columns] with any row stride, both f64, f32 or bf16. `out` may be `x`.
///
/// An entry of -infinity gets 0, even if its whole row is so. A NaN or +infinity makes its row NaN. Barring underflow,
/// the relative error is at most (columns + 2 * the spread of the row's finite entries + 16) * u, before any rounding
/// to bf16. Needs no workspace.
FERRY_API void softmax(Context& ctx, ConstView x, View out);

}  // namespace ferry
