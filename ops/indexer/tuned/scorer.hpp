// The body of the tuned indexer. A workgroup takes a group of one sequence's tokens, and every so many blocks of its
// keys.
//
// Keys are widened to bf16 once for all of the group's queries, which wait in shared memory. Even so the matrix units
// keep up with memory, and q need not be rounded.
#pragma once

#include "ops/indexer/tuned/key_steps.hpp"

namespace ferry::tuned::scoring {

struct Head {
  Quad quads[kQuads];
};

constexpr int shared_bytes(const Score& p) {
  return int(p.group * (p.padded_heads * (sizeof(Head) + sizeof(float)) + sizeof(int)));
}

/// Products by each wave alone. Hopper has another kind, with the same members.
struct WaveProducts {
  static constexpr int kStrips = 2;  // of heads, at a time

  /// Quad `place` of a head is the one that meets strip `place` / kLineLanes, in a line's lane `place` % kLineLanes.
  static FERRY_DEVICE void store(Head* heads, int head, int place, const Quad& quad) {
    heads[head].quads[place ^ swizzle<kQuads>(head % kLines)] = quad;
  }
  static FERRY_DEVICE void stored() {}

  template <int kFragments>
  static FERRY_DEVICE void multiply(const Head* heads, const Fragment (&keys)[kFragments][kDepth],
                                    Sums (&sums)[kFragments][kStrips]) {
#pragma unroll
    for (int depth = 0; depth < kDepth; ++depth) {
      Quad strips[kStrips];
#pragma unroll
      for (int i = 0; i < kStrips; ++i)
        strips[i] =
            load_quad(&heads[i * kLines + line()].quads[(kLineLanes * depth + line_lane()) ^ swizzle<kQuads>(line())]);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) multiply_add(sums[f], keys[f][depth], strips);
    }
  }
};

template <class Key, class Products, int kWaves>
struct Scorer {
  using S = Step<Key>;
  using Widened = typename S::Widened;
  static constexpr int kFragments = S::kFragments, kOwn = S::kOwn;
  static constexpr int kThreads = kWaves * kWaveWidth, kBlockKeys = kWaves * S::kKeys;

  // Shared memory holds the group's queries, then their weights, then each token's count of keys.
  struct Queries {
    FERRY_DEVICE explicit Queries(const Score& p)
        : heads(&dynamic_shared<Head>()),
          weights(reinterpret_cast<float*>(heads + p.group * p.padded_heads)),
          counts(reinterpret_cast<int*>(weights + p.group * p.padded_heads)) {}

    // Loads return in order, so `meanwhile()` starts on the keys only once the first queries have been asked for.
    template <class Meanwhile>
    FERRY_DEVICE void fill(const Score& p, int first_token, int tokens, const Span& span, Meanwhile meanwhile) const {
      const int place = int(threadIdx.x % kQuads), column = 8 * Key::query_quad(place / kLineLanes, place % kLineLanes);
      constexpr int kEach = kHeadStep * kQuads / kThreads;
      const auto copy = [&](int t, int first, auto between) {
        const Index token = first_token + t;
        const auto head = [&](int i) { return first + int(threadIdx.x / kQuads) * kEach + i; };
        Quad quads[kEach];
        float factors[kEach];
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
          const int within = lesser(head(i), p.heads - 1);
          quads[i] = load_quad(p.q + token * p.q_stride + within * packed::kBlock + column);
          factors[i] = p.weights[token * p.heads + within];
        }
        between();
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
          const int row = t * p.padded_heads + head(i);
          Products::store(heads, row, place, S::kFp4 ? shuffled_as_fp4(quads[i]) : quads[i]);
          if (place == 0) weights[row] = head(i) < p.heads ? factors[i] : 0;
        }
      };
      copy(0, 0, meanwhile);
#pragma unroll 1
      for (int t = 0; t < tokens; ++t) {
#pragma unroll 1
        for (int first = t == 0 ? kHeadStep : 0; first < p.padded_heads; first += kHeadStep) copy(t, first, [] {});
        if (threadIdx.x == 0) counts[t] = int(lesser<Index>(p.paging.keys(first_token + t, span).count, p.columns));
      }
      Products::stored();
      barrier();
    }

    Head* heads;
    float* weights;
    int* counts;
  };

  // Adds twice the weighted sums over some strips of heads.
  static FERRY_DEVICE void add_heads(const Queries& queries, int first, const Widened& keys, float (&totals)[kOwn]) {
    constexpr int kCount = Products::kStrips;
    Sums sums[kFragments][kCount] = {};
    Products::multiply(queries.heads + first, keys, sums);
#pragma unroll
    for (int i = 0; i < kSums * kCount * kFragments; ++i) {
      const int f = i % kFragments, r = i / kFragments % kSums, strip = i / kFragments / kSums;
      const float dot = sums[f][strip].value[r];
      totals[f * kStrips + sum_strip(r)] +=
          queries.weights[first + strip * kLines + sum_column(r)] * (dot + fabsf(dot));
    }
  }

  // Each lane passes on the totals that are not of its own key.
  static FERRY_DEVICE float own_total(float (&totals)[kOwn]) {
#pragma unroll
    for (int step = 1; step < kLineLanes; step *= 2) {
      const bool upper = line_lane() & step;
#pragma unroll
      for (int i = 0; i < kOwn; i += 2 * step) {
        const float low = totals[i], high = totals[i + step < kOwn ? i + step : i];
        totals[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, step * kLineStep);
      }
    }
    return totals[0];
  }

  /// The batch must be known. With `ready`, the rest need not be: that is called once the first keys have been found,
  /// and the item goes on only if it gives true.
  template <class Ready = std::nullptr_t>
  static FERRY_DEVICE void run(const Score& p, Word item, Ready ready = nullptr) {
    const int first_token = int(item / Word(p.shares));
    const Word start = item % Word(p.shares) * kBlockKeys, stride = p.shares * kBlockKeys;
    Word first = start + wave_index() * S::kKeys;
    const Span span = p.paging.span(first_token);
    const int tokens = agreed(span.group(first_token, p.group, p.tokens));
    const Keys last = p.paging.keys(first_token + greater(tokens, 1) - 1, span);
    const Places<Key> places{p, last.entries, first, stride};
    const Word count = agreed(int(lesser<Index>(last.count, p.columns)));
    if constexpr (!std::is_null_pointer_v<Ready>) {
      places.prefetch_steps(p, 2, count);
      if (!ready()) return;
    }
    if (tokens == 0 || greater<Word>(start, p.all_kept) >= count) return;
    HeldSteps<Key> steps{places};
    const Queries queries{p};
    queries.fill(p, first_token, tokens, span, [&] { steps.start(p); });

#pragma unroll 1
    for (Word block = start; block < count; block += stride, first += stride) {
      Widened keys;
      const S& step = steps.current();
      step.is_quick() ? step.template widen<true>(keys) : step.template widen<false>(keys);
      const float factor = p.scale * (S::kFp8 ? kOcpFactor / 2 : 0.5f) * step.scale;
      const bool present = step.present;
      steps.advance(p, count);
      const Word position = first + line_lane() * kLines + line();
      float* out = p.scores + first_token * p.stride + position;
#pragma unroll 1
      for (int t = 0; t < tokens; ++t, out += p.stride) {
        float totals[kOwn] = {};
#pragma unroll 1
        for (int head = t * p.padded_heads; head < (t + 1) * p.padded_heads; head += Products::kStrips * kLines)
          add_heads(queries, head, keys, totals);
        const float value = own_total(totals) * factor;
        if (line_lane() < kOwn && position < Word(queries.counts[t])) *out = present ? value : -kInfinity;
      }
    }
  }
};

}  // namespace ferry::tuned::scoring
