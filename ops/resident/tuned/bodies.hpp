// One item of the stages that run the bodies of the operators' own kernels.
#pragma once

#include "ops/indexer/tuned/scorer.hpp"
#include "ops/norm/tuned/blocks.hpp"
#include "ops/norm/tuned/row.hpp"
#include "ops/resident/tuned/attention.hpp"
#include "ops/resident/tuned/ending.hpp"
#include "ops/resident/tuned/heads.hpp"
#include "ops/resident/tuned/multiplier.hpp"
#include "ops/resident/tuned/pooled.hpp"
#include "ops/resident/tuned/routing.hpp"
#include "ops/resident/tuned/selection.hpp"
#include "ops/sampling/tuned/sampler.hpp"
#include "ops/streams/tuned/bodies.hpp"

namespace ferry::resident {

static_assert(kThreads == tuned::attention::kThreads && kThreads == tuned::streams::kThreads);

using Sampler = tuned::drawing::Sampler<kThreads>;

/// The start of shared memory, where each body keeps its own.
union alignas(16) Scratch {
  ProductShared product;
  tuned::attention::NarrowShared attend;
  HeadRecords heads;
  Selector::Shared select;
  Sampler::Shared draw;
  Router::Shared route;
  tuned::streams::Projector::Shared streams;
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

template <class Place>
FERRY_DEVICE void score(const Stage& stage, Word item, Place& place) {
  using namespace tuned::scoring;
  const auto ready = [&] { return place.settle(place.glance()), !place.stopped; };
  const auto cache = CacheKind(agreed(int(stage.cache)));
  const Score& p = stage.as<Score>();
  if (cache == CacheKind::keys_fp8) return Scorer<Fp8Key, WaveProducts, kWaves>::run(p, item, ready);
  if (cache == CacheKind::keys_fp4) return Scorer<Fp4Key, WaveProducts, kWaves>::run(p, item, ready);
  Scorer<Bf16Key, WaveProducts, kWaves>::run(p, item, ready);
}

/// Once its flags have come.
template <class Place>
FERRY_DEVICE void run_item(const Stage& stage, Word item, const Place& place) {
  using namespace tuned;
  const auto cache = CacheKind(agreed(int(stage.cache)));
  switch (Kind(agreed(int(stage.kind)))) {
    case Kind::attend:
      if (cache == CacheKind::wide)
        return attention::Narrow<attention::Bf16Rows>::run<MirroredQueries>(stage.as<attention::Attend>(), item, place);
      return attention::Narrow<attention::Fp8Rows>::run<MirroredQueries>(stage.as<attention::Attend>(), item, place);
    case Kind::join:
      return join_heads(stage.as<heads::Job>(), item, place);
    case Kind::draw:
      return Sampler::run(stage.as<drawing::Draw>(), item, Within{});
    case Kind::look_up:
      return NormRow<kMostHidden / 8 / kThreads>::look_up(stage.as<NormRows>(), item, kThreads, Within{});
    case Kind::look_up_blocks:
      return look_up_blocks(stage.as<BlockRows>(), item, kThreads);
    case Kind::pool:
      return run_job(stage.as<pooled::Pool>(), item);
    case Kind::list:
      return run_job(stage.as<pooled::List>(), item);
    case Kind::gather:
      return run_job(stage.as<pooled::Gather>(), item);
    case Kind::weigh_streams:
      return streams::weigh(stage.as<streams::Streams>(), item);
    default:
      return;
  }
}

}  // namespace ferry::resident
