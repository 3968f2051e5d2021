// How a wave of the tuned indexer gets its keys, a step at a time.
#pragma once

#include "offload/arch/tile.hpp"
#include "ops/common/cache_layout.hpp"
#include "ops/indexer/tuned/score.hpp"

namespace ferry::tuned::scoring {

using namespace tile;

constexpr int kQuads = packed::kBlock / 8, kDepth = kQuads / kLineLanes;  // of a query: its Quads, and its strips

constexpr int kPackedFragments = kLineLanes / 2;  // of a step, as registers allow

// Each format holds a lane's part of one key, and tells which Quad of a query meets strip `depth` of a line's lane.
struct Bf16Key {
  static constexpr int kFragments = 1, kLoads = kDepth;
  static constexpr CacheKind kKind = CacheKind::wide;
  static constexpr int query_quad(int depth, int line_lane) { return kLineLanes * depth + line_lane; }
  template <bool kQuick>
  FERRY_DEVICE Quad strip(int depth) const {
    return quads[depth];
  }
  Quad quads[kLoads];
};

struct Fp8Key {
  static constexpr int kFragments = kPackedFragments, kLoads = kDepth / 2;
  static constexpr CacheKind kKind = CacheKind::keys_fp8;
  static constexpr int query_quad(int depth, int line_lane) {
    return 2 * (depth / 2 * kLineLanes + line_lane) + depth % 2;
  }
  template <bool kQuick>
  FERRY_DEVICE Quad strip(int depth) const {
    return ocp_to_bf16(quads[depth / 2], depth % 2);
  }
  Quad quads[kLoads];
};

struct Fp4Key {
  static constexpr int kFragments = kPackedFragments, kLoads = kDepth / 4;
  static constexpr CacheKind kKind = CacheKind::keys_fp4;
  static constexpr int query_quad(int depth, int line_lane) {
    return 4 * (depth / 4 * kLineLanes + line_lane) + depth % 4;
  }
  template <bool kQuick>
  FERRY_DEVICE Quad strip(int depth) const {
    return fp4_to_shuffled_bf16(quads[depth / 4].word[depth % 4], fp4_scale<kQuick>(scales[depth / 4]));
  }
  Quad quads[kLoads];
  Word scales[kLoads];
};

/// A lane has a key in each strip, and writes the score of that in strip `line_lane()`.
template <class Key>
struct Step {
  static constexpr int kFragments = Key::kFragments, kOwn = kFragments * kStrips, kKeys = 16 * kFragments;
  static constexpr int kKeyBytes = kStripBytes * Key::kLoads, kScaleBytes = Key::kKind == CacheKind::wide ? 0 : 4;
  static constexpr bool kFp8 = Key::kKind == CacheKind::keys_fp8, kFp4 = Key::kKind == CacheKind::keys_fp4;
  using Widened = Fragment[kFragments][kDepth];

  /// The fragment of the key whose score this lane writes.
  static FERRY_DEVICE int own_fragment() { return kFragments > 1 && line_lane() >= kStrips; }

  template <bool kQuick>
  FERRY_DEVICE void widen(Widened& fragments) const {
#pragma unroll
    for (int i = 0; i < kOwn * kDepth; ++i)
      fragments[i / kDepth / kStrips][i % kDepth].strip[i / kDepth % kStrips] =
          keys[i / kDepth].template strip<kQuick>(i % kDepth);
  }
  FERRY_DEVICE bool is_quick() const {
    Word largest = 0;
    if constexpr (kFp4) {
#pragma unroll
      for (int i = 0; i < kOwn * Key::kLoads; ++i) largest = greater(largest, keys[i % kOwn].scales[i / kOwn]);
    }
    return kQuickFp4Scales == 255 || !kFp4 || !ballot(largest > kQuickFp4Scales);
  }

  Key keys[kOwn] = {};
  float scale = 1;
  bool present = false;
};

/// Where the keys of a wave's steps lie. A fragment's keys are on one page, and each lane finds one fragment, so that
/// most steps need no division and wait for no page table.
template <class Key>
class Places {
 public:
  using S = Step<Key>;
  struct Place {
    const std::byte *values, *scales;
    bool present;  // if the page is outside the cache, page 0 stands in
  };

  FERRY_DEVICE Places(const Score& p, const std::int32_t* entries, Word first, Word stride)
      : entries_(entries), first_(first), stride_(stride) {
    look_up(p);
  }

  /// The position of the coming step's first key.
  FERRY_DEVICE Word first() const { return first_; }

  /// Starts the keys of its first steps on their way to the cache, as far as there are `count`.
  FERRY_DEVICE void prefetch_steps(const Score& p, int steps, Word count) const {
    const int step = lane() / S::kFragments;
    if (step >= steps || first_ + step * stride_ >= count) return;
#pragma unroll
    for (int byte = 0; byte < 16 * S::kKeyBytes; byte += 128) prefetch(p.cache + offset_ + byte);
    if (S::kScaleBytes > 0) prefetch(p.cache + offset_ + to_scales_);
  }

  FERRY_DEVICE void take(const Score& p, Place (&places)[S::kFragments]) {
    if (step_ == kWaveWidth / S::kFragments) look_up(p);
#pragma unroll
    for (int f = 0; f < S::kFragments; ++f) {
      const int from = step_ * S::kFragments + f;
      const std::byte* start =
          p.cache + (std::uint64_t{shuffle(Word(offset_ >> 32), from)} << 32 | shuffle(Word(offset_), from));
      const Word to_scales = shuffle(to_scales_, from);
      places[f] = {start, start + (to_scales & ~1), to_scales % 2 == 0};
    }
    ++step_, first_ += stride_;
  }

 private:
  FERRY_DEVICE void look_up(const Score& p) {
    const auto position =
        Word(lesser<Index>(first_ + Index{lane() / S::kFragments} * stride_ + lane() % S::kFragments * 16, INT32_MAX));
    const Word within = lesser<Word>(position, (p.columns - 1) / 16 * 16), size = p.paging.page_size;
    const Word entry = within / size, row = within - entry * size, page = entries_[entry];
    const bool present = page < Word(p.paging.pages);
    offset_ = std::uint64_t{present ? page * size : 0} * (S::kKeyBytes + S::kScaleBytes) + row * S::kKeyBytes;
    to_scales_ = ((size - row) * S::kKeyBytes + row * S::kScaleBytes) | !present;
    step_ = 0;
  }

  const std::int32_t* entries_;
  Word first_, stride_;
  int step_ = 0;
  std::uint64_t offset_ = 0;
  Word to_scales_ = 0;  // from there, in bytes; plus 1 if the page is outside the cache
};

/// Keys that wait in registers, one step ahead. `advance` follows the last use of what `current` gave.
template <class Key>
class HeldSteps {
 public:
  using S = Step<Key>;

  FERRY_DEVICE explicit HeldSteps(const Places<Key>& places) : places_(places) {}
  FERRY_DEVICE void start(const Score& p) { load(p); }
  FERRY_DEVICE const S& current() const { return step_; }
  FERRY_DEVICE void advance(const Score& p, Word count) {
    if (places_.first() < count) load(p);
  }

 private:
  FERRY_DEVICE void load(const Score& p) {
    typename Places<Key>::Place places[S::kFragments];
    places_.take(p, places);
#pragma unroll
    for (int i = 0; i < S::kOwn; ++i) {
      const int row = i % kStrips * kLines + line();
#pragma unroll
      for (int j = 0; j < Key::kLoads; ++j) {
        step_.keys[i].quads[j] =
            load_once(places[i / kStrips].values + (row * S::kKeyBytes + 16 * line_lane()) + kStripBytes * j);
        if constexpr (S::kFp4)
          step_.keys[i].scales[j] = load_byte(places[i / kStrips].scales + (4 * row + line_lane()) + kLineLanes * j);
      }
    }
    const bool last = S::own_fragment();
    const std::byte* scales = last ? places[S::kFragments - 1].scales : places[0].scales;
    step_.present = last ? places[S::kFragments - 1].present : places[0].present;
    if constexpr (S::kFp8)
      step_.scale = reinterpret_cast<const float*>(scales)[line_lane() % kStrips * kLines + line()];
  }

  Places<Key> places_;
  S step_;
};

}  // namespace ferry::tuned::scoring
