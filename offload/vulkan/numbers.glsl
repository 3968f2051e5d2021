// Number formats, as in offload/numbers.hpp. The types have the numbers of ferry::Type.
const int kF32 = 0, kBf16 = 1, kF16 = 2, kE4m3 = 3, kE4m3Fnuz = 4, kE2m1x2 = 5, kFirstGguf = 12;

#define kInfinity uintBitsToFloat(0x7F800000u)
#define kNan uintBitsToFloat(0x7FC00000u)

// For an exponent from -126 to 127.
float power_of_two(int exponent) { return intBitsToFloat((exponent + 127) << 23); }
// For an exponent from -252 to 254.
float times_power(float value, int exponent) {
  precise float product = value * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
  return product;
}
// 128 for NaN and the infinities.
int exponent_of(float value) { return int(floatBitsToUint(value) << 1 >> 24) - 127; }

vec4 from_bf16(uvec2 pairs) {
  return uintBitsToFloat(uvec4(pairs.x << 16, pairs.x & 0xFFFF0000u, pairs.y << 16, pairs.y & 0xFFFF0000u));
}
uint to_bf16(float value) {
  const uint bits = floatBitsToUint(value);
  return isnan(value) ? 0x7FFFu : (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
}
uvec2 to_bf16(vec4 v) { return uvec2(to_bf16(v.x) | to_bf16(v.y) << 16, to_bf16(v.z) | to_bf16(v.w) << 16); }

// Rounds the magnitude to the nearest code of a small format, continued without limit past its largest value.
uint encode(float value, int mantissa, int bias) {
  const uint bits = floatBitsToUint(value) & 0x7FFFFFFFu, dropped = 23 - mantissa, rebias = (127 - bias) << 23;
  if (bits >= rebias + (1u << 23)) return (bits - rebias + (1u << dropped - 1) - 1 + (bits >> dropped & 1u)) >> dropped;
  return uint(roundEven(uintBitsToFloat(bits) * power_of_two(bias - 1 + mantissa)));
}
uint sign_of(float value) { return floatBitsToUint(value) >> 31; }
uint to_f16(float value) { return isnan(value) ? 0x7FFFu : min(encode(value, 10, 15), 0x7C00u) | sign_of(value) << 15; }
uint to_e4m3(float value) { return isnan(value) ? 0x7Fu : min(encode(value, 3, 7), 0x7Eu) | sign_of(value) << 7; }
uint to_e4m3_fnuz(float value) {
  const uint code = min(encode(value, 3, 8), 0x7Fu);
  return isnan(value) ? 0x80u : code == 0 ? 0u : code | sign_of(value) << 7;
}
uint to_e2m1(float value) { return min(encode(value, 1, 1), 7u) | sign_of(value) << 3; }

// Narrow codes are widened as the top bits of an f16, which leaves them short by a power of two.
vec4 from_halves(uint even, uint odd) { return vec4(unpackHalf2x16(even), unpackHalf2x16(odd)).xzyw; }
// Four codes, of which one that stands for NaN gives some number. They are short by `fp8_factor`.
vec4 from_fp8(uint codes) {
  return from_halves((codes & 0x007F007Fu) << 7 | (codes & 0x00800080u) << 8,
                     (codes & 0x7F007F00u) >> 1 | codes & 0x80008000u);
}
float fp8_factor(int type) { return type == kE4m3 ? 256.0 : 128.0; }
// The four nibbles of the low half.
vec4 from_e2m1(uint codes) {
  const uint apart = codes & 0xFFu | (codes & 0xFF00u) << 8;
  return 16384.0 * from_halves((apart & 0x70007u) << 9 | (apart & 0x80008u) << 12,
                               (apart & 0x700070u) << 5 | (apart & 0x800080u) << 8);
}
float from_e8m0(uint code) { return uintBitsToFloat(code << 23 | (code == 0 || code == 255 ? 1u << 22 : 0u)); }

// Of f32, bf16, f16 or either FP8.
int size_of(int type) { return type == kF32 ? 4 : type <= kF16 ? 2 : 1; }

float read_activation(int type, Address at) {
  return type == kF32 ? F32(at).at : uintBitsToFloat(uint(U16(at).at) << 16);
}
void write_activation(int type, Address at, float value) {
  if (type == kF32) {
    F32(at).at = value;
  } else {
    U16(at).at = uint16_t(to_bf16(value));
  }
}

float read_number(int type, Address at) {
  if (type <= kBf16) return read_activation(type, at);
  if (type == kF16) return unpackHalf2x16(U16(at).at).x;
  const uint code = U8(at).at;
  return (type == kE4m3 ? (code & 0x7Fu) == 0x7Fu : code == 0x80u) ? kNan : from_fp8(code).x * fp8_factor(type);
}
void write_number(int type, Address at, float value) {
  if (type <= kBf16) {
    write_activation(type, at, value);
  } else if (type == kF16) {
    U16(at).at = uint16_t(to_f16(value));
  } else {
    U8(at).at = uint8_t(type == kE4m3 ? to_e4m3(value) : to_e4m3_fnuz(value));
  }
}

// Eight of bf16 or f16.
mat2x4 from_narrow(int type, uvec4 words) {
  if (type == kBf16) return mat2x4(from_bf16(words.xy), from_bf16(words.zw));
  return mat2x4(unpackHalf2x16(words.x), unpackHalf2x16(words.y), unpackHalf2x16(words.z), unpackHalf2x16(words.w));
}
// Eight neighbours, from a 16-byte boundary: f32, bf16 or f16.
mat2x4 read_aligned(int type, Address at) {
  const uvec4 words = U32x4(at).at;
  return type == kF32 ? mat2x4(uintBitsToFloat(words), uintBitsToFloat(U32x4(at + 16).at)) : from_narrow(type, words);
}
// The entries of a row from `column` on, with zeros from `width` on.
mat2x4 read_ragged(int type, Address row, int column, int width) {
  mat2x4 values = mat2x4(0);
  [[dont_unroll]] for (int i = 0; i < min(width - column, 8); ++i) {
    const float value = read_number(type, row + uint(column + i) * size_of(type));
    values = mat2x4(mix(values[0], vec4(value), equal(ivec4(0, 1, 2, 3), ivec4(i))),
                    mix(values[1], vec4(value), equal(ivec4(4, 5, 6, 7), ivec4(i))));
  }
  return values;
}
// `whole` promises that the row starts on a 16-byte boundary, and has all eight.
mat2x4 read_eight(int type, bool whole, Address row, int column, int width) {
  return whole ? read_aligned(type, row + uint(column) * size_of(type)) : read_ragged(type, row, column, width);
}
float total(mat2x4 values) { return dot(values[0] + values[1], vec4(1)); }
float dot_eight(mat2x4 a, mat2x4 b) { return dot(a[0], b[0]) + dot(a[1], b[1]); }

// An integer that orders as the score does, with NaN equal to -infinity and -0 to +0. It is never 0.
uint order_key(float score) {
  const uint bits = isnan(score) ? 0xFF800000u : floatBitsToUint(score);
  return bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}
float score_of(uint key) { return uintBitsToFloat(key >> 31 != 0 ? key & 0x7FFFFFFFu : ~key); }
// Larger for a larger score, and among equals for a lower index.
uint64_t candidate(float score, int index) { return pack64(uvec2(~index, order_key(score))); }
int candidate_index(uint64_t one) { return ~int(one); }
float candidate_score(uint64_t one) { return score_of(uint(one >> 32)); }
