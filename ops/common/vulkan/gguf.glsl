// Where the codes of GGUF's types lie: `Format::run` of ops/common/gguf_blocks.hpp. The rest of each description comes
// from there, as the constants of weights.glsl.
const int kQ4_0 = 12, kQ4_1 = 13, kQ5_0 = 14, kQ5_1 = 15, kQ8_0 = 16, kQ2_K = 17, kQ3_K = 18, kQ4_K = 19, kQ5_K = 20,
          kQ6_K = 21, kIq2Xxs = 22, kIq2Xs = 23, kIq2S = 24, kIq3Xxs = 25, kIq3S = 26, kIq4Nl = 27, kIq4Xs = 28;
const uint kEachByte = 0x01010101u;
const int kAlignment = kBlockBytes & -kBlockBytes;

shared uint table[kTableWords + 1];

// All threads call it before they decode anything.
void load_table(Address from) {
  if (kTableWords == 0) return;
  for (int i = thread(); i < kTableWords; i += kThreads) table[i] = INTEGER(from, i);
  barrier();
}

uint u8(Address at) { return U8(at).at; }
uint u16(Address at) { return U16(at).at; }
uint u32(Address at) { return kAlignment >= 4 ? U32(at).at : u16(at) | u16(at + 2) << 16; }

// Off a word's boundary, they are cut from the five words that hold them.
uvec4 sixteen_bytes(Address at) {
  if (kAlignment >= 16) return U32x4(at).at;
  if (kAlignment == 8) return uvec4(U32x2(at).at, U32x2(at + 8).at);
  const Address start = kAlignment == 4 ? at : at & ~3ul;
  const uvec4 words = uvec4(U32(start).at, U32(start + 4).at, U32(start + 8).at, U32(start + 12).at);
  if (kAlignment == 4) return words;
  const uvec4 later = uvec4(words.yzw, U32(at + 15 & ~3ul).at);
  const uint shift = 8 * uint(at) & 24u;
  return uvec4(pack64(uvec2(words.x, later.x)) >> shift, pack64(uvec2(words.y, later.y)) >> shift,
               pack64(uvec2(words.z, later.z)) >> shift, pack64(uvec2(words.w, later.w)) >> shift);
}
uvec4 fields(Address at, uint first, uint count) {
  return sixteen_bytes(at) >> first & ((1u << count) - 1) * kEachByte;
}
uvec4 spread(uint bits) { return (uvec4(bits) >> uvec4(0, 4, 8, 12) & 15u) * 0x00204081u & kEachByte; }

struct Coded {
  uvec4 codes;
  int scale, offset;
};

Coded with_six_bit_scales(uvec4 codes, Address b, uint pair) {
  const uvec3 bytes = U32x4(b).at.yzw >> pair % 4 * 8 & 255u;
  const uvec2 both = pair < 4 ? bytes.xy & 63u : uvec2(bytes.z & 15u, bytes.z >> 4) | bytes.xy >> 6 << 4;
  return Coded(codes, int(both.x), -int(both.y));
}

Coded from_grid(uvec4 words, uint signs, uint scale) {
  const uvec4 negative = spread(signs),
              magnitudes = uvec4(table[words.x], table[words.y], table[words.z], table[words.w]);
  return Coded((magnitudes ^ negative * 255) + negative, int(2 * (scale & 15u) + 1), 0);
}
uvec4 two_rows(uvec2 rows) { return 2 * rows.xxyy + uvec4(0, 1, 0, 1); }
uvec4 four_rows(uint bytes) { return uvec4(bytes) >> uvec4(0, 8, 16, 24) & 255u; }
uint even_signs(uint first, uint second) {
  const uvec2 both = uvec2(first, second) & 127u, whole = both | uvec2(bitCount(both) & 1) << 7;
  return whole.x | whole.y << 8;
}
uvec4 levels(uvec4 codes) {
  const uvec4 pairs = codes | codes >> 4, low = pairs & 255u, high = pairs >> 16 & 255u;
  return uvec4(table[low.x], table[low.y], table[low.z], table[low.w]) |
         uvec4(table[high.x], table[high.y], table[high.z], table[high.w]) << 16;
}

// Run r of the block at b.
Coded coded_run(Address b, uint r) {
  const uint half_of = r % 2, pair = r / 2;
  switch (kType) {
    case kQ4_0:
      return Coded(fields(b + 2, 4 * r, 4), 1, 0);
    case kQ4_1:
      return Coded(fields(b + 4, 4 * r, 4), 1, 1);
    case kQ5_0:
      return Coded(fields(b + 6, 4 * r, 4) | spread(u16(b + 2 + 2 * r)) << 4, 1, 0);
    case kQ5_1:
      return Coded(fields(b + 8, 4 * r, 4) | spread(u16(b + 4 + 2 * r)) << 4, 1, 1);
    case kQ8_0:
      return Coded(sixteen_bytes(b + 2 + 16 * r), 1, 0);
    case kQ2_K:
      return Coded(fields(b + (16 + r / 8 * 32 + half_of * 16), r & 6u, 2), int(u8(b + r) & 15u), -int(u8(b + r) >> 4));
    case kQ3_K: {
      const uint scale = u8(b + (96 + r % 8)) >> r / 8 * 4 & 15u | (u8(b + (104 + r % 4)) >> r / 4 * 2 & 3u) << 4;
      return Coded(fields(b + (32 + r / 8 * 32 + half_of * 16), r & 6u, 2) | fields(b + half_of * 16, pair, 1) << 2,
                   int(scale) - 32, 0);
    }
    case kQ4_K:
      return with_six_bit_scales(fields(b + (16 + r / 4 * 32 + half_of * 16), pair % 2 * 4, 4), b, pair);
    case kQ5_K:
      return with_six_bit_scales(
          fields(b + (48 + r / 4 * 32 + half_of * 16), pair % 2 * 4, 4) | fields(b + (16 + half_of * 16), pair, 1) << 4,
          b, pair);
    case kQ6_K:
      return Coded(fields(b + (r / 8 * 64 + r % 4 * 16), r & 4u, 4) |
                       fields(b + (128 + r / 8 * 32 + half_of * 16), r & 6u, 2) << 4,
                   int(u8(b + (192 + r)) ^ 128u) - 128, 0);
    case kIq2Xxs: {
      const uint rest = u32(b + (6 + pair * 8)), signs = rest >> half_of * 14;
      return from_grid(two_rows(four_rows(u16(b + (2 + pair * 8 + half_of * 2))).xy), even_signs(signs, signs >> 7),
                       rest >> 28);
    }
    case kIq2Xs: {
      const uint both = u32(b + (2 + 4 * r));
      return from_grid(two_rows(uvec2(both, both >> 16) & 511u), even_signs(both >> 9, both >> 25),
                       u8(b + (66 + pair)) >> half_of * 4);
    }
    case kIq2S: {
      const uvec2 high = uvec2(u8(b + (66 + pair)) >> half_of * 4) >> uvec2(0, 2) & 3u;
      return from_grid(two_rows(four_rows(u16(b + (2 + 2 * r))).xy | high << 8), u16(b + (34 + 2 * r)),
                       u8(b + (74 + pair)) >> half_of * 4);
    }
    case kIq3Xxs: {
      const uint rest = u32(b + (66 + pair * 4)), signs = rest >> half_of * 14;
      return from_grid(four_rows(u32(b + (2 + 4 * r))), even_signs(signs, signs >> 7), rest >> 28);
    }
    case kIq3S: {
      const uvec4 high = uvec4(u8(b + (66 + pair)) >> half_of * 4) >> uvec4(0, 1, 2, 3) & 1u;
      return from_grid(four_rows(u32(b + (2 + 4 * r))) | high << 8, u16(b + (74 + 2 * r)),
                       u8(b + (106 + r / 4)) >> pair % 2 * 4);
    }
    case kIq4Nl:
      return Coded(levels(fields(b + 2, 4 * r, 4)), 1, 0);
    case kIq4Xs: {
      const uint scale = u8(b + (4 + r / 4)) >> pair % 2 * 4 & 15u | (u16(b + 2) >> pair * 2 & 3u) << 4;
      return Coded(levels(fields(b + (8 + pair * 16), half_of * 4, 4)), int(scale) - 32, 0);
    }
  }
  return Coded(levels(fields(b + 1, 4 * r, 4)), 1, 0);  // MXFP4
}

// Sixteen values, each `scale` times a signed byte, plus `offset`.
struct Run {
  ivec4 codes;
  float scale, offset;
};

// The first or the second half of a row's piece of 32 columns.
Run run_of(Address row, uint piece, uint second) {
  const Address block = row + piece / kBlockPieces * kBlockBytes;
  const Coded own = coded_run(block, piece % kBlockPieces * 2 + second);
  Run run = Run(ivec4(kBias > 0 ? own.codes + (128 - kBias) * kEachByte ^ 128 * kEachByte : own.codes), 0, 0);
  if (kUnitAt < 0) {
    run.scale = uintBitsToFloat(u8(block) < 2 ? 0x00200000u << u8(block) : u8(block) - 1 << 23);
  } else {
    run.scale = unpackHalf2x16(u16(block + kUnitAt)).x * intBitsToFloat(kFactorBits) * own.scale;
  }
  if (kOffsetUnitAt >= 0) run.offset = unpackHalf2x16(u16(block + kOffsetUnitAt)).x * own.offset;
  return run;
}
