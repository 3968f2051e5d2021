// One item of any stage. All but the product are the bodies of the operators' own kernels.
#pragma once

#include "ops/attention/tuned/merger.hpp"
#include "ops/attention/tuned/narrow.hpp"
#include "ops/attention/tuned/row_wave.hpp"
#include "ops/indexer/tuned/scorer.hpp"
#include "ops/indexer/tuned/selector.hpp"
#include "ops/moe/router.hpp"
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

template <class Place>
FERRY_DEVICE void write_rows(const Rows& p, Word item, Word items, Place place) {
  place.ready();
#pragma unroll 1
  for (Word wave = item * kWaves + wave_index(); wave < Word(p.tokens.count * p.waves); wave += items * kWaves) {
    const Rows& rows = place.again(p);
    RowBlock<tuned::TunedWave>::run(rows.job, rows.tokens, wave / Word(rows.waves), int(wave % Word(rows.waves)), lane());
  }
}

template <class Place>
FERRY_DEVICE void merge(const tuned::attention::Merge& p, Word item, Place place) {
  const Word token = item / Word(p.blocks_a_job);
  place.ready();
  tuned::attention::merge_rows<1>(p, {int(token), p.heads, 0, p.count}, int(item - token * p.blocks_a_job),
                                  p.blocks_a_job);
}

template <class Place>
FERRY_DEVICE void end_step(const Ending& p, Place place) {
  place.ready();
  bool stops = false;
#pragma unroll 1
  for (int row = lane(); wave_index() == 0 && row < p.advance.rows; row += kWaveWidth) {
#pragma unroll 1
    for (int i = 0; i < p.ends; ++i) stops |= p.advance.ids[row] == p.end_ids[i];
    p.advance.advance(row);
  }
  place.stop_if(stops, p.request);
}

template <class Feed, class Place>
FERRY_DEVICE void run_item(const Stage& stage, Word item, Feed& feed, Place place) {
  using namespace tuned;
  const auto score = [&]<class Key>(Key*) {
    scoring::Scorer<Key, scoring::WaveProducts, kWaves>::run(stage.as<scoring::Score>(), item, place);
  };
  switch (Kind(agreed(int(stage.kind)))) {
    case Kind::product:
      if (const Product& p = stage.as<Product>(); p.width_shift == 0) {
        Multiplier<Feed, 0>::run(p, item, feed, place);
      } else if (p.width_shift == 1) {
        Multiplier<Feed, 1>::run(p, item, feed, place);
      } else {
        Multiplier<Feed, 2>::run(p, item, feed, place);
      }
      return;
    case Kind::rows:
      return write_rows(stage.as<Rows>(), item, stage.items, place);
    case Kind::scores:
      if (stage.cache == CacheKind::keys_fp8) return score(static_cast<scoring::Fp8Key*>(nullptr));
      if (stage.cache == CacheKind::keys_fp4) return score(static_cast<scoring::Fp4Key*>(nullptr));
      return score(static_cast<scoring::Bf16Key*>(nullptr));
    case Kind::select:
      return Selector::run(stage.as<selection::Select>(), item, place);
    case Kind::attend:
      if (stage.cache == CacheKind::wide)
        return attention::Narrow<attention::Bf16Rows>::run(stage.as<attention::Attend>(), item, place);
      return attention::Narrow<attention::Fp8Rows>::run(stage.as<attention::Attend>(), item, place);
    case Kind::merge:
      return merge(stage.as<attention::Merge>(), item, place);
    case Kind::route:
      place.ready();
      if (wave_index() == 0) routing::route_token(stage.as<routing::Route>(), item, dynamic_shared<Scratch>().route);
      return;
    case Kind::draw:
      return Sampler::run(stage.as<drawing::Draw>(), item, place);
    case Kind::look_up:
      return NormRow<kMostHidden / 8 / kThreads>::look_up(stage.as<NormRows>(), item, kThreads, place);
    case Kind::ending:
      return end_step(stage.as<Ending>(), place);
  }
}

}  // namespace ferry::resident
