// The small steps of pooled attention. Kernels of both kinds share the bodies, in which a wave of kWidth lanes does one
// of a token's `waves` items.
#pragma once

#include <cmath>
#include <variant>

#include "offload/launch.hpp"
#include "offload/numbers.hpp"
#include "offload/pass.hpp"
#include "ops/common/cache_layout.hpp"
#include "ops/common/paging.hpp"

namespace ferry::pooled {

/// Keeps each token's values and gates. If it ends a group, pools that. A lane has a column.
struct Pool {
  template <int kWidth>
  FERRY_IN_KERNEL void run(int token, int item, int lane) const {
    const Span span = recent.span(token);
    const Keys keys = recent.keys(token, span);
    const int seen = int(keys.count), slot = seen > 0 ? keys.slot(seen - 1) : -1;
    for (int column = item * kWidth + lane; column < width; column += waves * kWidth) {
      for (int own = column; own < gates && slot >= 0; own += width) {
        const float value = projected[token * stride + own], gate = projected[token * stride + gates + own];
        held[Index{slot} * 2 * gates + own] = value, held[Index{slot} * 2 * gates + gates + own] = gate;
      }
      if (seen > 0 && seen % ratio == 0)
        values[Index{token} * width + column] =
            pool(keys, token, token - int(clamp_index(span.begin, 0, token)), column);
    }
    if (counts && item + lane == 0) counts[token] = seen / ratio;
  }

  // The `fresh` tokens before this one are of the same call, and are not yet held.
  FERRY_IN_KERNEL float pool(const Keys& keys, int token, int fresh, int column) const {
    constexpr int kBatch = 4;
    const int before = int(keys.count) - ratio;  // the tokens ahead of the group
    float largest = -kInfinity, mass = 0, sum = 0;
    for (int first = gates > width && before > 0 ? -ratio : 0; first < ratio; first += kBatch) {
      float scores[kBatch], terms[kBatch], peak = largest;
      FERRY_UNROLL_4 for (int i = 0; i < kBatch; ++i) {
        const int s = lesser(first + i, ratio - 1), back = ratio - 1 - s, slot = keys.slot(before + s);
        const int own = s < 0 ? column : gates - width + column;
        const float* row = back > fresh && slot >= 0 ? held + Index{slot} * 2 * gates
                                                     : projected + (token - lesser(back, fresh)) * stride;
        const float score = row[gates + own] + position_bias[(s < 0 ? s + ratio : s) * gates + own];
        scores[i] = first + i < ratio && (back <= fresh || slot >= 0) ? score : -kInfinity;
        terms[i] = row[own], peak = greater(peak, scores[i]);
      }
      const float base = peak == -kInfinity ? 0 : peak, shrink = std::exp(largest - base);
      largest = peak, mass *= shrink, sum *= shrink;
      FERRY_UNROLL_4 for (int i = 0; i < kBatch; ++i) {
        const float weight = std::exp(scores[i] - base);
        mass += weight, sum += weight * terms[i];
      }
    }
    return sum / mass;
  }

  int tokens, waves;
  Paging recent;
  const float *projected, *position_bias;
  float* held;
  float* values;         // [tokens, width], before their norm
  std::int32_t* counts;  // optional: the pooled keys that each token sees
  Index stride;
  int ratio, width, gates;
};

/// Lists each token's window, and then its pooled keys. The window's slots are counted on from the end of the others.
struct List {
  static constexpr int kRun = 128;

  template <int kWidth>
  FERRY_IN_KERNEL void run(int token, int item, int lane) const {
    const Keys keys = paging.keys(token), window = recent.keys(token);
    const Index first = greater<Index>(window.count - windowed, 0);
    for (int j = item * kRun + lane; j < lesser((item + 1) * kRun, windowed + listed); j += kWidth) {
      std::int32_t& slot = slots[Index{token} * stride + j];
      if (j < windowed) {
        const std::int32_t own = first + j < window.count ? window.slot(first + j) : -1;
        slot = own < 0 ? -1 : border + own;
      } else {
        slot = keys.slot_of_group(chosen ? chosen[Index{token} * listed + j - windowed] : j - windowed, ratio);
      }
    }
    if (lengths && item + lane == 0) lengths[token] = windowed + lesser(int(keys.count) / greater(ratio, 1), listed);
  }

  int tokens, waves;
  Paging paging, recent;
  const std::int32_t* chosen;  // [tokens, listed]: the numbers of the pooled keys; or null, for the first
  std::int32_t* slots;         // [tokens, stride], with -1 for no key
  std::int32_t* lengths;       // optional: past these a list has no more
  int ratio, windowed, listed, stride, border;
};

/// Copies the listed keys of both caches into one, for the kernels that cannot read them where they lie. A wave has a
/// key.
struct Gather {
  struct Cache {
    const std::byte* data;
    Index page_bytes;
    std::int32_t page_size;
  };

  template <int kWidth>
  FERRY_IN_KERNEL void run(int token, int item, int lane) const {
    const int row = token * waves + item, listed = slots[row];
    if (lane == 0) copies[row] = listed < 0 ? -1 : row;
    if (listed < 0) return;
    const Cache cache = listed < border ? pooled : window;
    const int slot = listed < border ? listed : listed - border;
    std::byte* to = keys + Index{row} * padded_bytes;
    if (is_packed) {
      const packed::KeyPlace place = packed::pooled_place(slot, cache.page_size, cache.page_bytes);
      for (int column = 8 * lane; column < packed::kWidth; column += 8 * kWidth)
        unpack(cache.data + place.values, cache.data + place.scales, column, to);
    } else if (in_quads) {
      copy<16, kWidth>(cache.data + Index{slot} * row_bytes, to, lane);
    } else {
      copy<2, kWidth>(cache.data + Index{slot} * row_bytes, to, lane);
    }
  }

  template <int kBytes>
  struct alignas(kBytes) [[gnu::may_alias]] Run {
    std::conditional_t<kBytes == 2, std::uint16_t, std::uint32_t> words[(kBytes + 3) / 4];
  };

  template <int kBytes, int kWidth>
  FERRY_IN_KERNEL void copy(const std::byte* from, std::byte* to, int lane) const {
    for (int byte = kBytes * lane; byte < padded_bytes; byte += kBytes * kWidth) {
      Run<kBytes> run = *reinterpret_cast<const Run<kBytes>*>(from + (byte < row_bytes ? byte : 0));
      FERRY_UNROLL_4 for (auto& word : run.words) word = byte < row_bytes ? word : 0;
      *reinterpret_cast<Run<kBytes>*>(to + byte) = run;
    }
  }

  // Eight entries, each of which bf16 holds exactly.
  FERRY_IN_KERNEL void unpack(const std::byte* values, const std::byte* scales, int column, std::byte* to) const {
    Run<16> pairs = {};
    if (column < packed::kPooledCodes) {
      const Run<8> codes = *reinterpret_cast<const Run<8>*>(values + column);
      const float scale = from_e8m0(std::uint32_t(scales[column / packed::kPooledBlock]));
      FERRY_UNROLL_4 for (int w = 0; w < 4; ++w) {
        const std::uint32_t two = codes.words[w / 2] >> w % 2 * 16;
        pairs.words[w] = bits_of(from_e4m3(std::uint8_t(two)) * scale) >> 16 |
                         (bits_of(from_e4m3(std::uint8_t(two >> 8)) * scale) & 0xFFFF0000);
      }
    } else if (column < packed::kRank) {
      pairs = *reinterpret_cast<const Run<16>*>(values + 2 * column - packed::kPooledCodes);
    }
    if (type == Type::bf16) {
      *reinterpret_cast<Run<16>*>(to + 2 * column) = pairs;
      return;
    }
    FERRY_UNROLL_4 for (int w = 0; w < 4; ++w) *
        reinterpret_cast<Run<8>*>(to + 4 * (column + 2 * w)) = {{pairs.words[w] << 16, pairs.words[w] & 0xFFFF0000}};
  }

  int tokens, waves;  // the latter is the length of a list
  Cache pooled, window;
  const std::int32_t* slots;
  std::int32_t* copies;  // their slots in `keys`
  std::byte* keys;       // whose rows are padded with zeros
  int border, row_bytes, padded_bytes;
  Type type;
  bool is_packed, in_quads;
};

/// Scales each head and turns its end: a query by its norm; or with `lse`, a result by its sink, and backwards.
struct Heads {
  FERRY_IN_KERNEL std::int32_t position(int token) const {
    return std::int32_t(greater<Index>(paging.keys(token).count - 1, 0)) * (lse ? -1 : 1);
  }
  static FERRY_IN_KERNEL float beside_sink(float own, float sink) {
    return own == -kInfinity ? 0 : 1 / (1 + std::exp(sink - own));
  }

  int tokens, waves;
  Paging paging;
  const void* from;
  void* to;  // [tokens, heads, padded], which may be `from`. The padding is zeros
  const float *lse, *sinks, *frequencies;
  Index from_token, from_head;
  int heads, width, padded, rotary;
  int parts;  // in the resident step, `from` and `lse` are so many results over disjoint keys
  float eps, magnitude;
  Type type;
};

}  // namespace ferry::pooled

namespace ferry {

struct PooledCall {
  std::variant<pooled::Pool, pooled::List, pooled::Gather, pooled::Heads> job;
};

void pooled_omp(const Launch& launch, const PooledCall& call);
FirstUse first_use(const PooledCall& call);

}  // namespace ferry
