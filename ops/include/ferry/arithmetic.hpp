// Element-by-element operators on arrays of any rank and strides. Inputs are broadcast to out's shape as in NumPy: they
// may have fewer dimensions, and an extent of 1 repeats. `out` may be an input of its own shape and type.
//
// Their types are f64, f32, bf16, i32, i64 and boolean. Arithmetic is fp64 for f64 (u = 2^-53), in 64 bits that wrap
// for integers, and otherwise fp32 (u = 2^-24). None needs workspace.
#pragma once

#include <ferry/context.hpp>

namespace ferry {

/// The first six are those of `Activation`.
enum class Unary {
  identity,
  relu,
  gelu,
  gelu_tanh,
  tanh,
  silu,
  sigmoid,
  softplus,    ///< ln(1 + exp(x))
  elu,         ///< x if that is positive, and else exp(x) - 1
  hard_swish,  ///< x * min(max(x / 6 + 1 / 2, 0), 1)
  negate,
  abs,
  sign,
  floor,
  ceil,
  round,  ///< Ties go to the even integer.
  sqrt,
  exp,
  expm1,  ///< exp(x) - 1
  log,
  log1p,  ///< ln(1 + x)
  sin,
  cos,
  tan,
  atan,
  erf,
  is_nan,
  logical_not,
};

/// out = operation(x). NaN stays NaN.
///
/// x    of any type under identity, relu, negate, abs, sign and logical_not; otherwise f64, f32 or bf16.
/// out  of x's type; boolean under is_nan and logical_not.
///
/// Barring overflow and underflow, the error is at most 16u * |out|, and for gelu, gelu_tanh and hard_swish 8u * |x|,
/// before any rounding to bf16.
FERRY_API void unary(Context& ctx, Unary operation, ConstView x, View out);

enum class Binary {
  add,
  subtract,
  multiply,
  divide,  ///< Of integers it rounds towards 0, and gives 0 for a divisor of 0. So do the two remainders.
  power,
  maximum,  ///< NaN if either is. So is the minimum.
  minimum,
  modulo,     ///< With the sign of b, as Python's % and Fortran's modulo.
  remainder,  ///< With the sign of a, as C's fmod and Fortran's mod.
  prelu,      ///< a * b if a is negative, and else a. With one number as b it is the leaky ReLU.
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  logical_and,
  logical_or,
};

/// out = operation(a, b).
///
/// a, b  of one type.
/// out   of that type; boolean from `equal` on.
///
/// Barring overflow and underflow, the error is at most 16u * |out| for a power, 6u * |out| for a quotient, and
/// otherwise u * |out|, before any rounding to bf16.
FERRY_API void binary(Context& ctx, Binary operation, ConstView a, ConstView b, View out);

/// out = a where the condition holds, and b elsewhere.
///
/// condition  boolean.
/// a, b, out  of one type.
FERRY_API void where(Context& ctx, ConstView condition, ConstView a, ConstView b, View out);

/// out = x, converted.
///
/// x, out  each f64, f32, bf16, f16, e4m3, e4m3_fnuz, i32, i64 or boolean.
///
/// A floating-point result is rounded once, to nearest with ties to even; FP8 saturates. An i64 past 2^53 is first
/// rounded to f64. An integer is cut towards 0 and saturates, with 0 for NaN; but i64 wraps into i32. A boolean is
/// whether x is not 0.
FERRY_API void copy(Context& ctx, ConstView x, View out);

}  // namespace ferry
