#include "lib/model/log_probabilities.hpp"

#include <ferry/arithmetic.hpp>
#include <ferry/gather.hpp>
#include <ferry/indexer.hpp>
#include <ferry/reduce.hpp>

#include <algorithm>
#include <cmath>

#include "offload/integers.hpp"
#include "offload/queueing.hpp"

namespace ferry {

void LogProbabilities::keep(const ConstView& logits) {
  const Index rows = logits.extent(0);
  if (!room_.data() || room_.extent(0) < rows) {
    room_ = {};
    integers_ = Buffer{ctx_, Type::i32, {rows * (1 + kMostLikeliest)}};
    floats_ = Buffer{ctx_, Type::f32, {rows * (2 + kMostLikeliest)}};
    room_ = Buffer{ctx_, Type::f32, logits.extents()};
  }
  logits_ = room_.slice(0, 0, rows);
  copy(ctx_, logits, logits_);
}

// The largest logit less the logarithm of its probability is that of the softmax's sum, and nothing underflows.
std::vector<LogProbabilities::Row> LogProbabilities::of(std::span<const std::int32_t> ids, Index likeliest) {
  const Index rows = logits_.extent(0), k = clamp_index(likeliest, 1, logits_.extent(1));
  const auto matrix = [&](const Buffer& all, Index first, Index columns) {
    return all.slice(0, rows * first, rows * columns).reshape({rows, columns});
  };
  const View top = matrix(integers_, 0, k), drawn = matrix(integers_, k, 1);
  ctx_.upload({ids.data(), drawn.extents()}, drawn);
  const auto calls = [&] {
    top_k(ctx_, logits_, {}, top);
    gather(ctx_, logits_, 1, top, matrix(floats_, 0, k));
    gather(ctx_, logits_, 1, drawn, matrix(floats_, k, 1));
    softmax(ctx_, logits_, logits_);
    reduce(ctx_, Reduction::max, logits_, floats_.slice(0, rows * (k + 1), rows));
  };
  ctx_.reserve_workspace(ctx_.workspace_for(calls));
  queue_together(ctx_, calls);
  std::vector<std::int32_t> positions(rows * k);
  std::vector<float> values(rows * (k + 2));
  ctx_.download(top, {positions.data(), top.extents()});
  ctx_.download(floats_.slice(0, 0, std::ssize(values)), {values.data(), {std::ssize(values)}});

  std::vector<Row> results(rows);
  for (Index r = 0; r < rows; ++r) {
    const float largest = std::ranges::max(std::span{values}.subspan(r * k, k));
    const auto of_logit = [&](float logit) { return logit - largest + std::log(values[rows * (k + 1) + r]); };
    results[r].drawn = of_logit(values[rows * k + r]);
    for (Index i = r * k; i < r * k + lesser(k, likeliest); ++i)
      results[r].likeliest.push_back({positions[i], of_logit(values[i])});
    std::ranges::sort(results[r].likeliest, {},
                      [](const auto& one) { return std::pair{-one.log_probability, one.id}; });
  }
  return results;
}

}  // namespace ferry
