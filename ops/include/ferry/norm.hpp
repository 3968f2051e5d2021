// The norms also take f64 for all their arrays. Arithmetic is then fp64, and each bound holds with 2^-53 for 2^-24.
#pragma once

#include <ferry/context.hpp>

namespace ferry {

/// For each row i:
///
///     out[i, :] = gain * x[i, :] / sqrt(mean(x[i, :]^2) + eps)
///
/// x, out  [tokens, hidden] with any row stride, both f32 or both bf16. `out` may be `x`; nothing else may overlap.
/// gain    [hidden], of the same type.
/// eps     positive and finite in f32.
///
/// Arithmetic is fp32, and x may have any finite size, even if its squares overflow. Barring underflow, the relative
/// error of `out` is at most (hidden / 2 + 8) * 2^-24, before any rounding to bf16. Needs no workspace.
///
/// The tuned kernel takes bf16 rows on 16-byte boundaries, with hidden a multiple of 8 up to 24,576.
FERRY_API void rms_norm(Context& ctx, ConstView x, ConstView gain, double eps, View out);

/// Adds `x` to the residual stream in place and writes the stream's RMS norm. For each row i:
///
///     residual[i, :] += x[i, :]
///     out[i, :]       = gain * residual[i, :] / sqrt(mean(residual[i, :]^2) + eps)
///
/// x, gain, out  as in `rms_norm`.
/// residual      [tokens, hidden] with any row stride; of x's type, or f32 to keep a wide stream under bf16 layers.
///
/// The sum is formed in fp32 and rounded to the residual's type. The norm reads the residual as stored, and keeps
/// the bound of `rms_norm`. Needs no workspace.
FERRY_API void add_rms_norm(Context& ctx, ConstView x, View residual, ConstView gain, double eps, View out);

/// For each row i, with d = x[i, :] - mean(x[i, :]):
///
///     out[i, :] = gain * d / sqrt(mean(d^2) + eps) + bias
///
/// x, gain, eps, out  as in `rms_norm`.
/// bias               [hidden], of the same type.
///
/// Arithmetic is fp32. With s = sqrt(mean(d^2) + eps) and a = mean(|x[i, :]|), the error is at most
/// (hidden + 16) * 2^-24 * (|gain| * (|d| + a) / s + |bias|) to first order, before any rounding to bf16.
/// Needs no workspace.
FERRY_API void layer_norm(Context& ctx, ConstView x, ConstView gain, ConstView bias, double eps, View out);

}  // namespace ferry
