// One item of any stage. All but the product and the queries' RoPE are the bodies of the operators' own kernels.
#pragma once

#include "ops/attention/tuned/merger.hpp"
#include "ops/attention/tuned/narrow.hpp"
#include "ops/attention/tuned/row_wave.hpp"
#include "ops/indexer/tuned/scorer.hpp"
#include "ops/indexer/tuned/selector.hpp"
#include "ops/moe/tuned/router.hpp"
#include "ops/norm/tuned/row.hpp"
#include "ops/resident/tuned/multiplier.hpp"
#include "ops/sampling/tuned/sampler.hpp"

namespace ferry::resident {

constexpr int kThreads = kWaves * kWaveWidth;
static_assert(kThreads == tuned::attention::kThreads && kWaves == tuned::attention::kMergeWaves);

using Selector = tuned::selection::Selector<kThreads>;
using Sampler = tuned::drawing::Sampler<kThreads>;

/// The start of shared memory, where each body keeps its own.
union alignas(16) Scratch {
  MultiplierShared product;
  tuned::attention::NarrowShared attend;
  tuned::attention::Meeting merge;
  Selector::Shared select;
  Sampler::Shared draw;
  tuned::routing::Scores route;
  std::byte scores[tuned::scoring::shared_bytes({.padded_heads = 128})];
};

/// How a body runs here, once its stage has waited. See OwnKernel.
struct Within {
  static FERRY_DEVICE void ready() {}
  template <class Parameters>
  static FERRY_DEVICE const Parameters& again(const Parameters& parameters) {
    return unchanging(parameters);
  }
};

FERRY_DEVICE void write_rows(const Rows& p, Word item, Word items) {
#pragma unroll 1
  for (Word wave = item * kWaves + wave_index(); wave < Word(p.tokens.count * p.waves); wave += items * kWaves) {
    const Rows& rows = unchanging(p);
    RowBlock<tuned::TunedWave>::run(rows.job, rows.tokens, wave / Word(rows.waves), int(wave % Word(rows.waves)),
                                    lane());
  }
}

/// The row job that only turns a token's queries, by 32 pairs. It is in every layer's way, so it has a short body.
FERRY_DEVICE void turn_queries(const Rows& p, Word token) {
  constexpr int kPairs = 32, kBatch = 8, kAtOnce = kThreads / kPairs;
  const RowJob& job = p.job;
  const int pair = int(threadIdx.x % kPairs);
  const float frequency = p.tokens.frequencies[pair];
  const auto position = std::int32_t(greater<Index>(p.tokens.paging.keys(token).count - 1, 0));
  const int first = job.pairing == Pairing::interleaved ? 2 * pair : pair,
            step = job.pairing == Pairing::interleaved ? 1 : kPairs;
  const bf16* from = static_cast<const bf16*>(job.from) + token * job.from_token + first;
  bf16* to = static_cast<bf16*>(job.to) + token * job.to_token + first;
#pragma unroll 1
  for (int head = int(threadIdx.x / kPairs); head < job.heads; head += kBatch * kAtOnce) {
    std::uint16_t a[kBatch], b[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int at = lesser(head + i * kAtOnce, job.heads - 1) * int(job.from_head);
      a[i] = from[at].bits, b[i] = from[at + step].bits;
    }
    const Turn turn{position, frequency, p.tokens.magnitude, job.pairing, kPairs, pair};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int at = (head + i * kAtOnce) * int(job.to_head);
      const Word both = pack_bf16(from_bf16(a[i]) * turn.cosine - from_bf16(b[i]) * turn.sine,
                                  from_bf16(b[i]) * turn.cosine + from_bf16(a[i]) * turn.sine);
      if (head + i * kAtOnce < job.heads)
        to[at].bits = std::uint16_t(both), to[at + step].bits = std::uint16_t(both >> 16);
    }
  }
}

FERRY_DEVICE void merge(const tuned::attention::Merge& p, Word item) {
  const Word token = item / Word(p.blocks_a_job);
  tuned::attention::merge_rows<1>(p, {int(token), p.heads, 0, p.count}, int(item - token * p.blocks_a_job),
                                  p.blocks_a_job);
}

template <class Key>
FERRY_DEVICE void score(const Stage& stage, Word item) {
  using namespace tuned::scoring;
  Scorer<Key, WaveProducts, kWaves>::run(stage.as<Score>(), item, Within{});
}

/// For all kinds but the product and the ending.
FERRY_DEVICE void run_item(const Stage& stage, Word item) {
  using namespace tuned;
  const auto cache = CacheKind(agreed(int(stage.cache)));
  switch (Kind(agreed(int(stage.kind)))) {
    case Kind::rows:
      return write_rows(stage.as<Rows>(), item, stage.items);
    case Kind::rope:
      return turn_queries(stage.as<Rows>(), item);
    case Kind::scores:
      if (cache == CacheKind::keys_fp8) return score<scoring::Fp8Key>(stage, item);
      if (cache == CacheKind::keys_fp4) return score<scoring::Fp4Key>(stage, item);
      return score<scoring::Bf16Key>(stage, item);
    case Kind::select:
      return Selector::run(stage.as<selection::Select>(), item, Within{});
    case Kind::attend:
      if (cache == CacheKind::wide)
        return attention::Narrow<attention::Bf16Rows>::run(stage.as<attention::Attend>(), item, Within{});
      return attention::Narrow<attention::Fp8Rows>::run(stage.as<attention::Attend>(), item, Within{});
    case Kind::merge:
      return merge(stage.as<attention::Merge>(), item);
    case Kind::route:
      return routing::route_together<kThreads>(stage.as<routing::Route>(), item, dynamic_shared<Scratch>().route);
    case Kind::draw:
      return Sampler::run(stage.as<drawing::Draw>(), item, Within{});
    case Kind::look_up:
      return NormRow<kMostHidden / 8 / kThreads>::look_up(stage.as<NormRows>(), item, kThreads, Within{});
    default:
      return;
  }
}

}  // namespace ferry::resident
