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

// It lies `at` bytes past `base`, which is on a word's boundary, or on its type's if that is wider.
struct GgufBlock {
  Address base;
  uint at;
};

// The aligned words that hold 32 bytes, and the bytes before those. Words that are not used are never loaded.
struct Span32 {
  uvec4 first, second;
  uint last, lead;
};

// A piece of 32 columns as it is fetched: nothing has had to wait for a load yet. Each `uvec2` is a word, and the bits
// that come before a field in it.
struct Packed {
  Span32 codes, high;
  uvec2 units, small, other;
  uvec4 head;
};

uvec2 field_at(GgufBlock b, uint place) {
  return uvec2(U32(b.base + (b.at + place & ~3u)).at, 8 * (b.at + place & 3u));
}
uint bits_of(uvec2 field) { return field.x >> field.y; }

uvec4 sixteen_at(Address at) {
  if (kAlignment >= 16) return U32x4(at).at;
  if (kAlignment == 8) return uvec4(U32x2(at).at, U32x2(at + 8).at);
  return uvec4(U32(at).at, U32(at + 4).at, U32(at + 8).at, U32(at + 12).at);
}
Span32 span_at(GgufBlock b, uint varying_place, uint place) {
  const uint lead = b.at + varying_place + place % 16, cut = kAlignment >= 4 ? 0 : lead % 4;
  const Address at = b.base + (lead - cut) + (place & ~15u);
  return Span32(sixteen_at(at), sixteen_at(at + 16), U32(at + 32).at, cut);
}

// Whether the unit is the two bytes before the codes. Then the span starts with it.
const bool kUnitLeads = kType == kQ4_0 || kType == kQ8_0 || kType == kIq4Nl;

Packed fetch_packed(GgufBlock b, uint pair) {
  Packed p;
  p.units = kAlignment >= 16 ? uvec2(sixteen_at(b.base + b.at).x, 0) : field_at(b, max(kUnitAt, 0));
  switch (kType) {
    case kQ4_0:
    case kQ8_0:
    case kIq4Nl:
      p.codes = span_at(b, 0, 0);
      break;
    case kQ4_1:
      p.codes = span_at(b, 0, 4);
      break;
    case kQ5_0:
      p.codes = span_at(b, 0, 6), p.small = field_at(b, 2), p.other = field_at(b, 4);
      break;
    case kQ5_1:
      p.codes = span_at(b, 0, 8), p.small = field_at(b, 4), p.other = field_at(b, 6);
      break;
    case kQ2_K:
      p.codes = span_at(b, pair / 4 * 32, 16), p.small = field_at(b, 2 * pair);
      break;
    case kQ3_K:
      p.codes = span_at(b, pair / 4 * 32, 32), p.high = span_at(b, 0, 0);
      p.small = field_at(b, 96 + pair % 4 * 2), p.other = field_at(b, 104 + pair % 2 * 2);
      break;
    case kQ4_K:
      p.codes = span_at(b, pair / 2 * 32, 16), p.head = sixteen_at(b.base + b.at);
      break;
    case kQ5_K:
      p.codes = span_at(b, pair / 2 * 32, 48), p.high = span_at(b, 0, 16), p.head = sixteen_at(b.base + b.at);
      break;
    case kQ6_K:
      p.codes = span_at(b, pair / 4 * 64 + pair % 2 * 32, 0), p.high = span_at(b, pair / 4 * 32, 128);
      p.small = field_at(b, 192 + 2 * pair);
      break;
    case kIq2Xxs:
      p.codes = span_at(b, 8 * pair, 2);
      break;
    case kIq2Xs:
      p.codes = span_at(b, 8 * pair, 2), p.small = field_at(b, 66 + pair);
      break;
    case kIq2S:
      p.codes = span_at(b, 4 * pair, 2), p.high = span_at(b, 4 * pair, 34);
      p.small = field_at(b, 66 + pair), p.other = field_at(b, 74 + pair);
      break;
    case kIq3Xxs:
      p.codes = span_at(b, 8 * pair, 2), p.high = span_at(b, 4 * pair, 66);
      break;
    case kIq3S:
      p.codes = span_at(b, 8 * pair, 2), p.high = span_at(b, 4 * pair, 74);
      p.small = field_at(b, 66 + pair), p.other = field_at(b, 106 + pair / 2);
      break;
    case kIq4Xs:
      p.codes = span_at(b, 16 * pair, 8), p.small = field_at(b, 4 + pair / 2), p.other = field_at(b, 2);
      break;
    default:  // MXFP4
      p.codes = span_at(b, 0, 1);
  }
  return p;
}

Packed fetch_packed(Address row, uint piece) {
  const uint lead = kAlignment >= 4 || kWordRows ? 0 : uint(row) % 4;
  return fetch_packed(GgufBlock(row - lead, lead + piece / kBlockPieces * kBlockBytes), piece % kBlockPieces);
}

uvec4 bytes_of(Span32 s, uint second) {
  const uvec4 words = second == 0 ? s.first : s.second, later = uvec4(words.yzw, second == 0 ? s.second.x : s.last);
  if (kAlignment >= 4) return words;
  const uint shift = 8 * s.lead + (kUnitLeads ? 16 : 0);
  return uvec4(pack64(uvec2(words.x, later.x)) >> shift, pack64(uvec2(words.y, later.y)) >> shift,
               pack64(uvec2(words.z, later.z)) >> shift, pack64(uvec2(words.w, later.w)) >> shift);
}
uvec4 fields(uvec4 bytes, uint first, uint count) { return bytes >> first & ((1u << count) - 1) * kEachByte; }
uvec4 spread(uint bits) { return (uvec4(bits) >> uvec4(0, 4, 8, 12) & 15u) * 0x00204081u & kEachByte; }

struct Coded {
  uvec4 codes;
  int scale, offset;
};

Coded with_six_bit_scales(uvec4 codes, uvec3 scales, uint pair) {
  const uvec3 bytes = scales >> pair % 4 * 8 & 255u;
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

// A half of the block's piece number `pair`.
Coded coded_run(Packed p, uint pair, uint second) {
  const uvec4 start = bytes_of(p.codes, 0), codes = bytes_of(p.codes, second), high = bytes_of(p.high, second);
  const uint small = bits_of(p.small), other = bits_of(p.other);
  const uint two_bits = pair % 4 * 2, own_word = second == 0 ? start.x : start.y, high_word = bytes_of(p.high, 0).x;
  switch (kType) {
    case kQ4_0:
    case kQ4_1:
      return Coded(fields(start, 4 * second, 4), 1, 1);
    case kQ5_0:
    case kQ5_1:
      return Coded(fields(start, 4 * second, 4) | spread(second == 0 ? small : other) << 4, 1, 1);
    case kQ8_0:
      return Coded(codes, 1, 0);
    case kQ2_K: {
      const uint both = small >> 8 * second;
      return Coded(fields(codes, two_bits, 2), int(both & 15u), -int(both >> 4 & 15u));
    }
    case kQ3_K: {
      const uint scale = small >> 8 * second + pair / 4 * 4 & 15u | (other >> 8 * second + pair / 2 * 2 & 3u) << 4;
      return Coded(fields(codes, two_bits, 2) | fields(high, pair, 1) << 2, int(scale) - 32, 0);
    }
    case kQ4_K:
      return with_six_bit_scales(fields(codes, pair % 2 * 4, 4), p.head.yzw, pair);
    case kQ5_K:
      return with_six_bit_scales(fields(codes, pair % 2 * 4, 4) | fields(high, pair, 1) << 4, p.head.yzw, pair);
    case kQ6_K:
      return Coded(fields(codes, two_bits & 4u, 4) | fields(high, two_bits, 2) << 4,
                   bitfieldExtract(int(small), 8 * int(second), 8), 0);
    case kIq2Xxs: {
      const uint signs = start.y >> second * 14;
      return from_grid(two_rows(four_rows(start.x >> 16 * second).xy), even_signs(signs, signs >> 7), start.y >> 28);
    }
    case kIq2Xs:
      return from_grid(two_rows(uvec2(own_word, own_word >> 16) & 511u), even_signs(own_word >> 9, own_word >> 25),
                       small >> second * 4);
    case kIq2S: {
      const uvec2 top = uvec2(small >> second * 4) >> uvec2(0, 2) & 3u;
      return from_grid(two_rows(four_rows(start.x >> 16 * second).xy | top << 8), high_word >> 16 * second,
                       other >> second * 4);
    }
    case kIq3Xxs: {
      const uint signs = high_word >> second * 14;
      return from_grid(four_rows(own_word), even_signs(signs, signs >> 7), high_word >> 28);
    }
    case kIq3S: {
      const uvec4 top = uvec4(small >> second * 4) >> uvec4(0, 1, 2, 3) & 1u;
      return from_grid(four_rows(own_word) | top << 8, high_word >> 16 * second, other >> pair % 2 * 4);
    }
    case kIq4Xs: {
      const uint scale = small >> pair % 2 * 4 & 15u | (other >> pair * 2 & 3u) << 4;
      return Coded(levels(fields(start, second * 4, 4)), int(scale) - 32, 0);
    }
  }
  return Coded(levels(fields(start, 4 * second, 4)), 1, 0);  // IQ4_NL and MXFP4
}

// Whether the halves of a piece have scales of their own.
const bool kHalvesDiffer = kType == kQ2_K || kType == kQ3_K || kType == kQ6_K || kType == kIq2Xs || kType == kIq2S;

// Sixteen values, each `scale` times (a signed byte - kBias), plus `offset`.
struct Run {
  ivec4 codes;
  float scale, offset;
};

// The first or the second half of a row's piece.
Run run_of(Packed p, uint piece, uint second) {
  const Coded own = coded_run(p, piece % kBlockPieces, second);
  const uint bits = bits_of(kUnitLeads ? uvec2(p.codes.first.x, 8 * p.codes.lead) : p.units), code = bits & 255u;
  if (kUnitAt < 0) return Run(ivec4(own.codes), uintBitsToFloat(code < 2 ? 0x00200000u << code : code - 1 << 23), 0);
  const vec2 units = unpackHalf2x16(bits);  // the second, of a type with offsets
  return Run(ivec4(own.codes), units.x * intBitsToFloat(kFactorBits) * own.scale,
             kOffsetUnitAt < 0 ? 0 : units.y * own.offset);
}
