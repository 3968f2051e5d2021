// How the portable kernels read keys of each format, and score them.
#pragma once

#include "offload/omp/vector.hpp"
#include "ops/common/cache_layout.hpp"

namespace ferry {

/// The heads that share one pass over a key in the portable kernels.
constexpr int kHeadsAtOnce = 4;

/// A cache of T, whose queries are T too. Each format gives a slot's `Key`, the entries of one from column j on, and
/// those of the queries.
template <class T, class Width_>
struct WideKeys {
  using Width = Width_;
  using Key = const T*;
  FERRY_INLINE WideKeys(const void* cache, CacheKind, Index width, Index, Type)
      : cache(static_cast<Key>(cache)), width(width) {}
  FERRY_INLINE Key key(std::uint32_t slot) const { return cache + std::uint64_t{slot} * width; }
  FERRY_INLINE auto entries(Key key, int j) const { return load(Width{}, key + j); }
  FERRY_INLINE auto query(const void* q, Index i) const { return load(Width{}, static_cast<const T*>(q) + i); }

  Key cache;
  std::uint32_t width;
};

/// Eight codes. One moved to the bottom of an f32's exponent, subnormals included, lacks only the difference of the
/// biases.
FERRY_INLINE Floats widen_e4m3(std::uint32_t low, std::uint32_t high) {
  const Words codes = Words{low, low, low, low, high, high, high, high} >> Words{0, 8, 16, 24, 0, 8, 16, 24};
  return Floats((codes & 0x7F) << 20 | (codes & 0x80) << 24) * 0x1p120f;
}

/// Any packed cache.
struct PackedKeys {
  using Width = Wide;
  struct Key {
    const std::uint8_t *values, *scales;
  };
  FERRY_INLINE PackedKeys(const void* cache, CacheKind kind, Index, Index page_size, Type q_type)
      : cache(static_cast<const std::uint8_t*>(cache)), kind(kind), page_size(page_size), q_type(q_type) {}

  FERRY_INLINE Key key(std::uint32_t slot) const {
    const std::uint8_t* row = cache + Index{slot} * packed::kLatentBytes;
    if (kind == CacheKind::latent_fp8) return {row, row + packed::kScales};
    const packed::KeyPlace place = packed::key_place(kind, slot / page_size, slot % page_size, page_size);
    return {cache + place.values, cache + place.scales};
  }

  FERRY_INLINE Floats entries(Key key, int j) const {
    using Word [[gnu::may_alias]] = std::uint32_t;
    if (j >= packed::kRank) return widen_bf16(load_quad(key.values + packed::kRotary + 2 * (j - packed::kRank)));
    if (kind == CacheKind::keys_fp4) {
      const Words codes =
          (Words{} + *reinterpret_cast<const Word*>(key.values + j / 2)) >> Words{0, 4, 8, 12, 16, 20, 24, 28};
      return Floats((codes & 7) << 22 | (codes & 8) << 28) * 0x1p126f * from_e8m0(key.scales[j / 32]);
    }
    const Word* words = reinterpret_cast<const Word*>(key.values + j);
    return widen_e4m3(words[0], words[1]) * float_of(reinterpret_cast<const Word*>(key.scales)[j / packed::kBlock]);
  }

  FERRY_INLINE Floats query(const void* q, Index i) const { return load(Wide{}, q_type, q, i); }

  const std::uint8_t* cache;
  CacheKind kind;
  std::uint32_t page_size;
  Type q_type;
};

/// Calls `function(std::type_identity<Format>{})`.
template <class Function>
void with_key_format(const ConstView& q, const ConstView& cache, bool aligned, Function function) {
  if (kind_of(cache) != CacheKind::wide) return function(std::type_identity<PackedKeys>{});
  with_activation_type(q.type(), [&]<class T>(T) {
    aligned ? function(std::type_identity<WideKeys<T, Wide>>{}) : function(std::type_identity<WideKeys<T, Single>>{});
  });
}

/// For a whole wave: the dot products of each lane's key with consecutive heads, from element `first` of q on. Past the
/// first `heads`, the last is repeated. A lane with the slot -1 gets nothing of use. Columns are summed from
/// `start`, a multiple of the format's width, round to it again.
///
/// Neighbouring lanes share their keys by columns, so that they read whole sectors and widen fewer queries.
template <class Format>
FERRY_INLINE void key_dots(const Format& format, std::int32_t slot, int lane, const void* q, Index first, int heads,
                           int width, int start, float (&results)[kHeadsAtOnce]) {
  using Width = typename Format::Width;
  constexpr int kShare = wave::kWidth > 1 && std::is_same_v<Width, Wide> ? 2 : 1;
  if (!wave::ballot(slot >= 0)) return;
  typename Format::Key keys[kShare];
  FERRY_UNROLL for (int i = 0; i < kShare; ++i) keys[i] = format.key(greater(wave::shuffle(slot, lane ^ i), 0));
  Dot<Width> dots[kShare][kHeadsAtOnce];
#pragma GCC unroll 1
  for (int step = lane % kShare * Width::kCount; step < width; step += kShare * Width::kCount) {
    const int j = step + start < width ? step + start : step + start - width;
    typename Width::Values entries[kShare];
    FERRY_UNROLL for (int i = 0; i < kShare; ++i) entries[i] = format.entries(keys[i], j);
    FERRY_UNROLL for (int h = 0; h < kHeadsAtOnce; ++h) {
      const auto query = format.query(q, first + std::uint32_t(lesser(h, heads - 1) * width + j));
      FERRY_UNROLL for (int i = 0; i < kShare; ++i) dots[i][h].add(entries[i], query);
    }
  }
  FERRY_UNROLL for (int h = 0; h < kHeadsAtOnce; ++h) {
    results[h] = dots[0][h].value();
    FERRY_UNROLL for (int i = 1; i < kShare; ++i) results[h] += wave::shuffle(dots[i][h].value(), lane ^ i);
  }
}

}  // namespace ferry
