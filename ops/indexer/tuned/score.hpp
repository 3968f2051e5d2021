// What the tuned indexer's kernels are given.
#pragma once

#include "ops/indexer/kernels.hpp"

namespace ferry::tuned::scoring {

constexpr int kHeadStep = 32;  // heads are padded to this

struct Score {
  const bf16* q;
  const float* weights;
  const std::byte* cache;
  float* scores;
  Paging paging;
  Index q_stride, stride;
  int tokens, heads, padded_heads, columns, all_kept;
  float scale;
  int group = 1, shares = 1;  // the tokens that share a pass over the keys, and the workgroups that share that pass
};

inline Score describe_scores(const ScoresCall& call) {
  return {.q = static_cast<const bf16*>(call.q.data()),
          .weights = static_cast<const float*>(call.weights.data()),
          .cache = static_cast<const std::byte*>(call.cache.data()),
          .scores = static_cast<float*>(call.scores.data()),
          .paging = call.paging,
          .q_stride = call.q.stride(0),
          .stride = call.scores.stride(0),
          .tokens = int(call.q.extent(0)),
          .heads = int(call.q.extent(1)),
          .padded_heads = int(round_up(call.q.extent(1), kHeadStep)),
          .columns = int(lesser(call.scores.extent(1), call.paging.most_keys())),
          .all_kept = int(call.all_kept),
          .scale = call.scale};
}

}  // namespace ferry::tuned::scoring
