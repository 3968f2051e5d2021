// The row jobs that ShortRow takes: a latent, an indexer's key or queries, and the rotary ends of queries.
#pragma once

#include "ops/attention/row_job.hpp"

namespace ferry::tuned {

constexpr int kShortPairs = 32;

inline bool is_short(const RowJob& job, Index tokens) {
  const bool latent = job.width == packed::kWidth && job.heads == 1 && job.normed == packed::kRank && !job.bias &&
                      job.first_turned == packed::kRank && !job.hadamard;
  const bool block = job.width == packed::kBlock && job.first_turned % (2 * kShortPairs) == 0 &&
                     (job.normed == 0 ? job.page_size == 0 : job.normed == packed::kBlock && job.heads == 1);
  const bool ends = job.width == 2 * kShortPairs && job.first_turned == 0 && job.normed == 0 && job.page_size == 0;
  const Index to_token = job.page_size > 0 ? 0 : job.to_token;
  const auto places = std::uintptr_t(job.from) | std::uintptr_t(job.to) | std::uintptr_t(job.gain) |
                      std::uintptr_t(job.bias) | 2 * (job.from_token | job.from_head | to_token | job.to_head);
  const Index reach = greater(job.from_token, to_token) * tokens + greater(job.from_head, job.to_head) * job.heads;
  return (latent || block || ends) && job.pairs == kShortPairs && job.from_type == Type::bf16 &&
         (job.to_type == Type::bf16 || job.kind != CacheKind::wide) && places % 8 == 0 && reach < 1 << 30;
}

/// For a token.
constexpr int short_waves(const RowJob& job) {
  return job.width < packed::kBlock ? (job.heads + 1) / 2 : job.blocks() * job.heads;
}

}  // namespace ferry::tuned
