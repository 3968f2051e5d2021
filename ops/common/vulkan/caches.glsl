// The rows of a cache, as in ops/common/cache_layout.hpp. The kinds have the numbers of CacheKind.
const int kWide = 0, kLatentFp8 = 1, kKeysFp8 = 2, kKeysFp4 = 3, kPooledFp8 = 4;
const int kRank = 512, kLatentBytes = 656, kPooledCodes = 448, kPooledValues = 576;

struct Key {
  Address values, scales;
};

// `stride` is of a wide cache's rows, or of a pooled one's pages.
Key key_at(int kind, Address cache, Index stride, int page_size, int slot) {
  if (kind == kWide) return Key(cache + uint(slot) * stride, 0);
  if (kind == kLatentFp8) return Key(cache + Index(slot) * kLatentBytes, cache + Index(slot) * kLatentBytes + kRank);
  const Index values = kind == kPooledFp8 ? kPooledValues
                       : kind == kKeysFp8 ? 128
                                          : 64,
              scales = kind == kPooledFp8 ? 8 : 4;
  const int page = int(uint(slot) / uint(page_size)), row = slot - page * page_size;
  const Address start = cache + page * (kind == kPooledFp8 ? stride : page_size * (values + scales));
  return Key(start + row * values, start + page_size * values + row * scales);
}

// The columns from this one on are bf16, and `values` is then where column 0 of those would be.
int codes_in(int kind) { return kind == kPooledFp8 ? kPooledCodes : kRank; }
Address tail_of(int kind, Key key) { return key.values + (kind == kPooledFp8 ? -kPooledCodes : 16 - kRank); }

// Eight entries. `type` and `whole` are of a wide cache, as for `read_eight`.
mat2x4 entries_of(int kind, int type, bool whole, Key key, int column, int width) {
  if (kind == kWide) return read_eight(type, whole, key.values, column, width);
  if (column >= codes_in(kind)) return read_aligned(kBf16, tail_of(kind, key) + 2 * column);
  if (kind == kKeysFp4) {
    const uint codes = U32(key.values + column / 2).at;
    return mat2x4(from_e2m1(codes), from_e2m1(codes >> 16)) * from_e8m0(U8(key.scales + column / 32).at);
  }
  const uvec2 codes = U32x2(key.values + column).at;
  const float scale = kind == kPooledFp8 ? from_e8m0(U8(key.scales + column / 64).at) : FLOAT(key.scales, column / 128);
  precise mat2x4 entries = mat2x4(from_fp8(codes.x), from_fp8(codes.y)) * fp8_factor(kE4m3) * scale;
  return entries;
}
