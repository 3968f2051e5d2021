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
layout(constant_id = 17) const bool kWordRows = false;  // whether all rows start on 4-byte boundaries

#include "ops/common/vulkan/gguf.glsl"

struct Row {
  Address values, scales;
};

Row row_of(Stored w, uint matrix, uint row) {
  const bool has_scales = kType >= kE4m3 && kType <= kE2m1x2;
  return Row(w.values + matrix * w.matrix_stride + row * w.row_stride,
             has_scales ? w.scales + matrix * w.scale_matrix_stride + row / w.block_rows * w.scale_row_stride : 0ul);
}

// The first or the second half of a piece of a wide row, with zeros past its end.
mat4 sixteen_of(int type, Address row, int piece, int second, int columns) {
  const Address start = row + uint(32 * piece) * size_of(type);
  const mat2x4 low = read_eight(type, kWhole, start, 16 * second, columns - 32 * piece),
               high = read_eight(type, kWhole, start, 16 * second + 8, columns - 32 * piece);
  return mat4(low[0], low[1], high[0], high[1]);
}

// Half a piece as it is fetched, so that it can wait in few registers. Ragged rows are f32 by then.
struct Fetched {
  uvec4 words[4];
  float scale, offset;
};

Fetched as_fetched(Run run) { return Fetched(uvec4[](run.codes, uvec4(0), uvec4(0), uvec4(0)), run.scale, run.offset); }

Fetched fetch_weights(Stored w, Row row, int piece, int second) {
  if (kType >= kFirstGguf) return as_fetched(run_of(fetch_packed(row.values, piece), piece, second));
  const int column = 32 * piece + 16 * second;
  Fetched own = Fetched(uvec4[](uvec4(0), uvec4(0), uvec4(0), uvec4(0)), 1, 0);
  if (kType == kE2m1x2) {
    const Address at = row.values + uint(column) / 2;
    if (kWhole) own.words[0].xy = U32x2(at).at;
    [[unroll]] for (int i = 0; i < (kWhole ? 0 : 8); ++i)
      own.words[0][i / 4] |= uint(U8(at + i).at) << i % 4 * 8;
    own.scale = from_e8m0(U8(row.scales + uint(piece)).at);
  } else {
    if (kType > kF16) own.scale = kWhole || column < w.columns ? FLOAT(row.scales, column >> w.block_shift) : 0;
    const mat4 ragged = kWhole ? mat4(0) : sixteen_of(kType, row.values, piece, second, w.columns);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (!kWhole) own.words[i] = floatBitsToUint(ragged[i]);
      if (kWhole && i < size_of(kType))
        own.words[i] = U32x4(row.values + uint(32 * piece) * size_of(kType) + 16 * (second * size_of(kType) + i)).at;
    }
  }
  return own;
}

// Four signed bytes, less kBias. They become the low bits of an f32, as a conversion is slow.
vec4 from_codes(uint codes) {
  const uvec4 bytes = uvec4(unpack8(kBias > 0 ? codes : codes ^ 0x80808080u));
  precise vec4 values = uintBitsToFloat(bytes | 0x4B000000u) - float(0x800000 + (kBias > 0 ? kBias : 128));
  return values;
}

// Times a power of two.
mat4 widen(Fetched own, float factor) {
  const uvec4 w = own.words[0], more = own.words[1];
  const float scale = own.scale * factor;
  if (kType >= kFirstGguf) {
    const mat4 codes = mat4(from_codes(w.x), from_codes(w.y), from_codes(w.z), from_codes(w.w));
    return kOffsetUnitAt < 0 ? codes * scale : codes * scale + own.offset * factor;
  }
  if (kType == kE2m1x2) {
    precise mat4 values = mat4(from_e2m1(w.x), from_e2m1(w.x >> 16), from_e2m1(w.y), from_e2m1(w.y >> 16)) * scale;
    return values;
  }
  if (!kWhole || kType == kF32)
    return mat4(uintBitsToFloat(w), uintBitsToFloat(more), uintBitsToFloat(own.words[2]),
                uintBitsToFloat(own.words[3])) *
           scale;
  if (kType > kF16)
    return mat4(from_fp8(w.x), from_fp8(w.y), from_fp8(w.z), from_fp8(w.w)) * (scale * fp8_factor(kType));
  const mat2x4 low = from_narrow(kType, w), high = from_narrow(kType, more);
  return mat4(low[0], low[1], high[0], high[1]) * scale;
}

mat4 weights_of(Stored w, Row row, int piece, int second, float factor) {
  return widen(fetch_weights(w, row, piece, second), factor);
}
