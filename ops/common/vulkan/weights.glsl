// Weights of any format, in pieces of 32 columns. Its specialisation constants come from `constants_for`.
#include "ops/common/vulkan/arguments.h"

layout(constant_id = 2) const int kType = 0;
layout(constant_id = 3) const bool kWhole = true;
layout(constant_id = 4) const int kBlockBytes = 16;
layout(constant_id = 5) const uint kBlockPieces = 1;
layout(constant_id = 6) const int kTableWords = 0;
layout(constant_id = 7) const int kUnitAt = 0;
layout(constant_id = 8) const int kOffsetUnitAt = -1;
layout(constant_id = 9) const uint kBias = 0;
layout(constant_id = 10) const int kFactorBits = 0;

#include "ops/common/vulkan/gguf.glsl"

struct Row {
  Address values, scales;
};

Row row_of(Stored w, int matrix, int row) {
  const bool has_scales = kType >= kE4m3 && kType <= kE2m1x2;
  return Row(w.values + matrix * w.matrix_stride + row * w.row_stride,
             has_scales ? w.scales + matrix * w.scale_matrix_stride + row / w.block_rows * w.scale_row_stride : 0ul);
}

// The first or the second half of a piece of a wide row, with zeros past its end.
mat4 sixteen_of(int type, Address row, int piece, int second, int columns) {
  const int column = 32 * piece + 16 * second;
  const mat2x4 low = read_eight(type, kWhole, row, column, columns),
               high = read_eight(type, kWhole, row, column + 8, columns);
  return mat4(low[0], low[1], high[0], high[1]);
}

// Likewise for weights, times a power of two.
mat4 weights_of(Stored w, Row row, int piece, int second, float factor) {
  const int column = 32 * piece + 16 * second;
  if (kType >= kFirstGguf) {
    const Run run = run_of(row.values, piece, second);
    const mat4 codes = mat4(unpack8(run.codes.x), unpack8(run.codes.y), unpack8(run.codes.z), unpack8(run.codes.w));
    return codes * (run.scale * factor) + run.offset * factor;
  }
  if (kType == kE2m1x2) {
    const Address at = row.values + uint(column) / 2;
    uvec2 codes = kWhole ? U32x2(at).at : uvec2(0);
    [[unroll]] for (int i = 0; i < (kWhole ? 0 : 8); ++i)
      codes[i / 4] |= u8(at + i) << i % 4 * 8;
    precise mat4 values =
        mat4(from_e2m1(codes.x), from_e2m1(codes.x >> 16), from_e2m1(codes.y), from_e2m1(codes.y >> 16)) *
        (from_e8m0(u8(row.scales + uint(piece))) * factor);
    return values;
  }
  if (kType <= kF16) return sixteen_of(kType, row.values, piece, second, w.columns) * factor;
  const float scale = kWhole || column < w.columns ? FLOAT(row.scales, column >> w.block_shift) * factor : 0;
  if (!kWhole) return sixteen_of(kType, row.values, piece, second, w.columns) * scale;
  const uvec4 codes = U32x4(row.values + uint(column)).at;
  return mat4(from_fp8(codes.x), from_fp8(codes.y), from_fp8(codes.z), from_fp8(codes.w)) * (scale * fp8_factor(kType));
}
