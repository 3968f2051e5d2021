#pragma once

#include <ferry/context.hpp>

namespace ferry {

/// out = gate / (1 + exp(-gate)) * up, element by element.
///
/// gate, up  [tokens, width] with any row stride, both f32 or both bf16. They may be two slices of one array.
/// out       [tokens, width] with any row stride, f32 or bf16. It may be `gate` or `up`.
///
/// Arithmetic is fp32. Barring overflow and underflow, the relative error is at most 10 * 2^-24, before any rounding
/// to bf16. Needs no workspace.
FERRY_API void swiglu(Context& ctx, ConstView gate, ConstView up, View out);

enum class Activation {
  identity,
  relu,
  gelu,       ///< v * (1 + erf(v / sqrt(2))) / 2
  gelu_tanh,  ///< v * (1 + tanh(sqrt(2 / pi) * (v + 0.044715 * v^3))) / 2
  tanh,
  silu,  ///< v / (1 + exp(-v))
};

/// out[t, :] = activation(v), where v = x[t, :] + bias. NaN stays NaN.
///
/// x, out  [tokens, width] with any row stride, both f64, f32 or bf16. `out` may be `x`.
/// bias    [width], of the same type; optional.
///
/// Arithmetic is fp64 for f64 (u = 2^-53), and otherwise fp32 (u = 2^-24). Barring overflow and underflow, the error is
/// at most 8u * |v|, before any rounding to bf16. Needs no workspace.
FERRY_API void bias_activate(Context& ctx, ConstView x, ConstView bias, Activation activation, View out);

/// out[t, :] = table[ids[t], :], rounded as by `convert`. An id outside the table gives a row of zeros.
///
/// table  [vocabulary, hidden] with any row stride; f32, bf16 or f16; or GGUF's blocks, as in `Weights`.
/// ids    [tokens] i32.
/// out    [tokens, hidden] with any row stride; f32 or bf16.
///
/// Needs no workspace. The tuned kernel takes the rows that that of `rms_norm` does.
FERRY_API void embed(Context& ctx, ConstView table, ConstView ids, View out);

}  // namespace ferry
