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

/// out = (x - mean) / sqrt(variance + eps) * gain[c] + bias[c], with the mean and the biased variance of each sample's
/// group of channels.
///
/// x, out      [batch, channels, ...] with any strides and up to 7 dimensions; both f64, f32 or bf16. `out` may be `x`.
/// groups      divides the channels.
/// gain, bias  [channels], of the same type; each optional.
///
/// The moments are summed in fp64. With u = 2^-53 for f64 and otherwise 2^-24, and n elements in a group, the error is
/// at most (12u + n^2 * 2^-51) * (|gain| * (|x| + |mean|) / sqrt(variance + eps) + |bias|), barring overflow and
/// underflow, and before any rounding to bf16. Needs 16 bytes of workspace for each group of each sample, and 2 MiB.
FERRY_API void group_norm(Context& ctx, ConstView x, Index groups, ConstView gain, ConstView bias, double eps,
                          View out);

/// `group_norm` with a group for each channel.
FERRY_API void instance_norm(Context& ctx, ConstView x, ConstView gain, ConstView bias, double eps, View out);

/// `instance_norm` with given moments, as a trained network has them.
///
/// mean, variance  [channels], of x's type.
///
/// Its bound is that of `group_norm` for n = 0. Needs no workspace.
FERRY_API void batch_norm(Context& ctx, ConstView x, ConstView mean, ConstView variance, ConstView gain, ConstView bias,
                          double eps, View out);

}  // namespace ferry
