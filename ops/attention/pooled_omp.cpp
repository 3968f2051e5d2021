#include "ops/attention/pooled.hpp"

#include <cmath>

#include "offload/omp/team.hpp"

namespace ferry::pooled {
namespace {

// Where an entry lies in its cache, or -1. `keys` are the tokens' own.
FERRY_INLINE std::int32_t slot_of(const Keys& keys, Index entry, int ratio) {
  const Index last = entry * ratio + ratio - 1;
  const std::int32_t slot = entry >= 0 && last < keys.count ? keys.slot(last) : -1;
  return slot < 0 ? -1 : slot / keys.page_size * ((keys.page_size - 1) / ratio + 1) + slot % keys.page_size / ratio;
}

std::int32_t* integers_of(const View& view) { return static_cast<std::int32_t*>(view.data()); }

// A wave has a run of one token's columns, and a lane goes through the group once for each of its own.
struct PoolKernel {
  static constexpr int kRun = 64;
  struct Arguments {
    Paging paging, recent;
    const float *held, *position_bias;
    float* values;
    std::int32_t *positions, *slots, *counts, *lengths;
    int ratio, width, gates, runs;
  };

  static FERRY_INLINE float pool(const Arguments& a, const Keys& keys, int column) {
    const int before = int(keys.count) - a.ratio;  // the tokens ahead of the group
    float largest = -kInfinity, mass = 0, sum = 0;
#pragma GCC unroll 4
    for (int s = a.gates > a.width && before > 0 ? -a.ratio : 0; s < a.ratio; ++s) {
      const int own = s < 0 ? column : a.gates - a.width + column;
      const float* row = a.held + Index{greater(keys.slot(before + s), 0)} * 2 * a.gates;
      const float gate = row[a.gates + own] + a.position_bias[(s < 0 ? s + a.ratio : s) * a.gates + own];
      const float peak = greater(largest, gate), shrink = std::exp(largest - peak), weight = std::exp(gate - peak);
      largest = peak, mass = mass * shrink + weight, sum = sum * shrink + weight * row[own];
    }
    return sum / mass;
  }

  static FERRY_INLINE void run(const Arguments& a, Index id) {
    const Index token = wave::item(id) / a.runs;
    const int first = int(wave::item(id) - token * a.runs) * kRun, lane = wave::lane(id);
    const Span span = a.paging.span(token);
    const Keys keys = a.recent.keys(token, span);
    const int seen = int(keys.count), count = seen / a.ratio;
    const bool ends_group = seen > 0 && seen == count * a.ratio;
    for (int column = first + lane; column < lesser(first + kRun, a.width); column += wave::kWidth)
      a.values[token * a.width + column] = ends_group ? pool(a, keys, column) : 0;
    if (first + lane > 0) return;
    a.positions[token] = greater(seen - a.ratio, 0), a.counts[token] = count;
    a.slots[token] = ends_group ? slot_of(a.paging.keys(token, span), count - 1, a.ratio) : -1;
    if (token == span.begin && token < span.end) a.lengths[span.sequence] = count + int(span.end - 1 - token);
  }
};

struct ListKernel {
  struct Arguments {
    Paging paging, recent;
    std::int32_t *window, *slots;
    int ratio, windowed, listed, chosen;
  };

  static FERRY_INLINE void run(const Arguments& a, Index id) {
    const Index token = wave::item(id);
    const Keys keys = a.paging.keys(token), recent = a.recent.keys(token);
    const Index first = greater<Index>(recent.count - a.windowed, 0);
    for (int j = wave::lane(id); j < a.windowed; j += wave::kWidth)
      a.window[token * a.windowed + j] = first + j < recent.count ? recent.slot(first + j) : -1;
    for (int j = wave::lane(id); j < a.listed; j += wave::kWidth) {
      std::int32_t& slot = a.slots[token * a.listed + j];
      slot = slot_of(keys, a.chosen ? slot : j, a.ratio);
    }
  }
};

// A wave has a head, and a lane two neighbouring columns at a time. RoPE's pairs are interleaved.
struct FinishKernel {
  struct Arguments {
    Paging paging;
    const void* parts;
    const float *lse, *sinks, *frequencies;
    void* out;
    Index rows;
    int count, heads, width, rotary;
    float magnitude;
    Type type;
  };

  static FERRY_INLINE void run(const Arguments& a, Index id) {
    const Index row = wave::item(id), token = row / a.heads, other = (a.count - 1) * a.rows + row;
    const float sink = a.sinks[row - token * a.heads], first = a.lse[row],
                second = a.count > 1 ? a.lse[other] : -kInfinity;
    const float peak = greater(sink, greater(first, second));
    const float terms[] = {std::exp(first - peak), std::exp(second - peak)};
    const float inverse = 1 / (std::exp(sink - peak) + terms[0] + terms[1]);
    const auto merged = [&](int column) {
      return (terms[0] * read_activation(a.type, a.parts, row * a.width + column) +
              terms[1] * read_activation(a.type, a.parts, other * a.width + column)) *
             inverse;
    };
    const auto position = std::int32_t(greater<Index>(a.paging.keys(token).count - 1, 0));
    const int plain = a.width - a.rotary;
    for (int column = wave::lane(id); column < plain; column += wave::kWidth)
      write_activation(a.type, a.out, row * a.width + column, merged(column));
    for (int pair = wave::lane(id); 2 * pair < a.rotary; pair += wave::kWidth) {
      const Turn back{-position, a.frequencies[pair], a.magnitude, Pairing::interleaved, a.rotary / 2, pair};
      back.write(a.type, a.out, row * a.width + plain, merged(plain + 2 * pair), merged(plain + 2 * pair + 1));
    }
  }
};

}  // namespace

void pool_omp(const Launch& launch, const Compressor& c, const Paging& paging, const Paging& recent, const Entries& e) {
  const Index runs = ceil_div(c.width(), PoolKernel::kRun);
  team::launch_waves<PoolKernel>(
      launch, e.values.extent(0) * runs,
      {paging, recent, static_cast<const float*>(c.recent.data()), static_cast<const float*>(c.position_bias.data()),
       static_cast<float*>(e.values.data()), integers_of(e.positions), integers_of(e.slots), integers_of(e.counts),
       integers_of(e.lengths), int(c.ratio), int(c.width()), int(c.position_bias.extent(1)), int(runs)});
}

void list_keys_omp(const Launch& launch, Index ratio, const Paging& paging, const Paging& recent, bool chosen,
                   const View& window, const View& slots) {
  team::launch_waves<ListKernel>(launch, window.extent(0),
                                 {paging, recent, integers_of(window), integers_of(slots), int(ratio),
                                  int(window.extent(1)), int(slots.extent(1)), chosen});
}

void finish_omp(const Launch& launch, const MergeCall& call, const ConstView& sinks, const Rope& rotation,
                const Paging& paging) {
  const View& out = call.out;
  const Index rows = out.extent(0) * out.extent(1);
  team::launch_waves<FinishKernel>(
      launch, rows,
      {paging, call.parts.data(), static_cast<const float*>(call.part_lse.data()),
       static_cast<const float*>(sinks.data()), static_cast<const float*>(rotation.frequencies.data()), out.data(),
       rows, int(call.parts.extent(0)), int(out.extent(1)), int(out.extent(2)), int(2 * rotation.frequencies.size()),
       rotation.magnitude, out.type()});
}

}  // namespace ferry::pooled
