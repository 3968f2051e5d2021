// Dot products of GGUF's codes with x, as products of bytes.
#extension GL_EXT_integer_dot_product : require

// A piece of x as 22-bit integers under one unit, each in three signed bytes.
struct Digits {
  ivec4 low[2], middle[2], high[2];
  float unit;
  // Of each half; or where those have one scale, the first is of both. The starts take kBias off the codes.
  ivec3 starts[2];
  float sums[2];
};

ivec3 add_products(ivec3 sums, ivec4 codes, Digits x, int second) {
  [[unroll]] for (int i = 0; i < 4; ++i)
    sums += ivec3(dotPacked4x8EXT(codes[i], x.low[second][i]), dotPacked4x8EXT(codes[i], x.middle[second][i]),
                  dotPacked4x8EXT(codes[i], x.high[second][i]));
  return sums;
}

Digits digits_of(mat4 x[2]) {
  uvec4 peaks = uvec4(0);
  [[unroll]] for (int i = 0; i < 8; ++i)
    peaks = max(peaks, floatBitsToUint(x[i / 4][i % 4]) << 1);
  const int exponent = max(int(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)) >> 24) - 127, -106);
  Digits digits;
  digits.unit = exponent == 128 ? kNan : power_of_two(exponent - 20);
  [[unroll]] for (int i = 0; i < 8; ++i) {
    // The sum rounds, and leaves each digit in a byte of its own, above an offset.
    const uvec4 w = floatBitsToUint(fma(x[i / 4][i % 4], vec4(power_of_two(20 - exponent)), vec4(0xC08080)));
    const uvec2 pairs = bitfieldInsert(w.xy, w.zw, 16, 16), tops = w.xy >> 16 & 0xFFu | w.zw & 0xFF0000u;
    digits.low[i / 4][i % 4] = int((pairs.x & 0x00FF00FFu | pairs.y << 8 & 0xFF00FF00u) ^ 0x80808080u);
    digits.middle[i / 4][i % 4] = int((pairs.x >> 8 & 0x00FF00FFu | pairs.y & 0xFF00FF00u) ^ 0x80808080u);
    digits.high[i / 4][i % 4] = int(tops.x + (tops.y << 8) + 0x40404040u ^ 0x80808080u);
  }
  [[unroll]] for (int second = 0; second < 2; ++second) {
    const mat4 own = x[second];
    digits.sums[second] = dot(own[0] + own[1] + own[2] + own[3], vec4(1));
    digits.starts[second] =
        kBias > 0 ? add_products(ivec3(0), ivec4((256 - kBias) * kEachByte), digits, second) : ivec3(0);
  }
  if (!kHalvesDiffer) digits.starts[0] += digits.starts[1], digits.sums[0] += digits.sums[1];
  return digits;
}

float value_of(ivec3 sums) { return fma(float(sums.z), 65536.0, float(sums.y * 256 + sums.x)); }

float dot_piece(Run first, Run second, Digits x) {
  if (kHalvesDiffer) {
    const float codes = value_of(add_products(x.starts[0], first.codes, x, 0)) * first.scale +
                        value_of(add_products(x.starts[1], second.codes, x, 1)) * second.scale;
    return kOffsetUnitAt < 0 ? codes * x.unit : codes * x.unit + (x.sums[0] * first.offset + x.sums[1] * second.offset);
  }
  const ivec3 sums = add_products(add_products(x.starts[0], first.codes, x, 0), second.codes, x, 1);
  const float codes = value_of(sums) * x.unit * first.scale;
  return kOffsetUnitAt < 0 ? codes : codes + x.sums[0] * first.offset;
}
