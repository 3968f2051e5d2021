#pragma once

#include <ferry/context.hpp>

#include <optional>

namespace ferry {

/// The rows and columns of values that share one scale.
struct Block {
  Index rows, columns;
};

/// A matrix [rows, columns], or a stack [matrices, rows, columns] of them, laid out as checkpoints store it. Rows and
/// matrices may have any stride. Its element (n, c) is
///
///     wide    values f32, bf16 or f16; no scales             values[n, c]
///     FP8     values e4m3 or e4m3_fnuz; scales f32           values[n, c] * scales[n / block.rows, c / block.columns]
///     MXFP4   values e2m1x2 [rows, columns / 2]; scales e8m0 value c of row n * scales[n, c / 32]
///     GGUF    values q4_0, ... [rows, bytes]; no scales      value c of row n's blocks, formed in f32
///
/// An FP8 block is 128 x 128 unless given; its columns are a power of two from 16 up, and the last blocks may be
/// ragged. An MXFP4 block is 1 x 32, and the columns are a multiple of 32. GGUF's rows are whole blocks, and
/// start at multiples of the largest power of two, up to 16, that divides a block's bytes.
struct Weights {
  ConstView values;
  ConstView scales = {};
  std::optional<Block> block = std::nullopt;
};

/// How a block's scale follows from its largest magnitude A = m * 2^e, with 1 <= m < 2.
enum class ScaleRule {
  usual,        ///< FP8: max(A, 1e-4) * (1 / the largest code's value). MXFP4: `even`.
  round_up,     ///< The least power of two that clips nothing: for FP8 not below the usual scale ("ue8m0").
  floor,        ///< MXFP4 only: 2^(e - 2), as in the OCP's specification.
  even,         ///< MXFP4 only: 2^(e - 2) if m < 1.75, else 2^(e - 1), as in Quark's checkpoints.
  least_error,  ///< MXFP4 only: of 2^(e - 2), 2^(e - 1) and 2^(e - 3), the first with the least squared error.
};

/// out = in, rounded to the nearest value of out's type, ties to the even code.
///
/// in, out  [rows, columns] with any row stride; each f32, bf16, f16, e4m3 or e4m3_fnuz. They must not overlap.
///
/// NaN stays NaN. Overflow gives infinity in bf16 and f16, and the largest value in FP8. In e4m3_fnuz, -0 becomes 0.
/// Needs no workspace.
FERRY_API void convert(Context& ctx, ConstView in, View out);

/// Quantises `x` to FP8 or MXFP4, by the type of `values`: each code is x / scale, rounded as by `convert`.
///
/// x               [rows, columns] with any row stride; f32, bf16 or f16.
/// values, scales  as in `Weights`, with `block` as there. Activations usually take FP8 blocks of 1 x 128.
/// importance      [columns] f32, optional, for `least_error` only: a finite factor >= 0 on each column's squared
///                 error. Only scales whose plain error is at most 4 times the least then compete. Without it, no
///                 other power of two has less error than the one chosen.
///
/// In FP8 the scale ignores NaN and infinities, which become NaN and the largest code. In MXFP4 such a value gives its
/// block the NaN scale. MXFP4 scales stay within 2^-127 to 2^127. Errors are compared in fp32, and all
/// devices give the same bits. Needs no workspace.
FERRY_API void quantize(Context& ctx, ConstView x, View values, View scales, std::optional<Block> block = std::nullopt,
                        ScaleRule rule = ScaleRule::usual, ConstView importance = {});

/// out = the elements of one FP8, MXFP4 or GGUF matrix, formed in f32 and rounded to out's type.
///
/// out  [rows, columns] with any row stride; f32, bf16 or f16.
///
/// Needs no workspace.
FERRY_API void dequantize(Context& ctx, const Weights& matrix, View out);

}  // namespace ferry
