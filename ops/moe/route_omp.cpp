#include <cmath>

#include "offload/numbers.hpp"
#include "offload/omp/wave.hpp"
#include "ops/moe/kernels.hpp"

namespace ferry {
namespace {

// One token's scores. They are formed again wherever they are needed, as a wave has no room to keep any number of them.
struct Scores {
  float logit(Index expert) const { return score_of(order_key(read_activation(type, logits, first + expert))); }

  // Against the largest logit. The cases apart keep a row of infinities from making NaN.
  float relative(Index expert) const {
    const float value = logit(expert);
    return value == -kInfinity ? 0 : value == largest ? 1 : std::exp(value - largest);
  }

  float p(Index expert) const {
    return scoring == Scoring::softmax   ? relative(expert) / sum
           : scoring == Scoring::sigmoid ? 1 / (1 + std::exp(-logit(expert)))
                                         : sqrt_softplus(logit(expert));
  }
  float key(Index expert) const { return bias ? p(expert) + bias[expert] : p(expert); }

  float merit(Index group, Index members) const {
    float best = -kInfinity, second = -kInfinity;
    for (Index expert = group * members; expert < (group + 1) * members; ++expert) {
      const float value = score_of(order_key(key(expert)));
      second = greater(second, lesser(best, value));
      best = greater(best, value);
    }
    return scoring == Scoring::softmax || members == 1 ? best : best + second;
  }

  Type type;
  const void* logits;
  Index first;
  const float* bias;
  Scoring scoring;
  float largest = -kInfinity, sum = 0;
};

// Gives the wave's candidates from the best down. `make(i)` gives candidate i, or 0 to leave it out. A wave of one lane
// finds several in a pass.
template <class Make>
class Ranking {
 public:
  Ranking(Index count, int lane, Make make) : count_(count), lane_(lane), make_(make) {}

  std::uint64_t next() {
    if (given_++ % kAtOnce == 0) {
      for (std::uint64_t& one : best_) one = 0;
      for (Index i = lane_; i < count_; i += wave::kWidth) {
        std::uint64_t other = make_(i);
        if (other >= previous_ || other < best_[kAtOnce - 1]) continue;
        for (std::uint64_t& one : best_) {
          const std::uint64_t lower = lesser(one, other);
          one = greater(one, other), other = lower;
        }
      }
    }
    return previous_ = wave::max(best_[(given_ - 1) % kAtOnce], lane_);
  }

 private:
  static constexpr unsigned kAtOnce = wave::kWidth == 1 ? 8 : 1;
  Index count_;
  int lane_;
  Make make_;
  unsigned given_ = 0;
  std::uint64_t previous_ = ~std::uint64_t{0}, best_[kAtOnce] = {};
};

}  // namespace

// One wave a token.
void route_omp(const Launch& launch, const RouteCall& call) {
  const auto& [logit_view, routing, id_view, weight_view, fixed] = call;
  const auto *table = static_cast<const std::int32_t*>(fixed.table.data()),
             *tokens = static_cast<const std::int32_t*>(fixed.tokens.data());
  const Index vocabulary = fixed.table ? fixed.table.extent(0) : 0;
  const Index experts = logit_view.extent(1), stride = logit_view.stride(0);
  const Index width = id_view.extent(1), k = width - routing.shared;
  const Index groups = routing.groups, kept_groups = routing.kept_groups;
  const Scoring scoring = routing.scoring;
  const bool normalize = routing.normalize;
  const float scale = routing.scale;
  const Type type = logit_view.type();
  const void* logits = logit_view.data();
  const auto* bias = static_cast<const float*>(routing.bias.data());
  auto* ids = static_cast<std::int32_t*>(id_view.data());
  auto* weights = static_cast<float*>(weight_view.data());
  const Grid grid = alone_if_short(launch, 16 * logit_view.size()).grid(logit_view.extent(0));
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(logits, bias, ids, weights, table, tokens)
  for (Index id = 0; id < lanes; ++id) {
    const Index token = wave::item(id);
    const int lane = wave::lane(id), members = int(experts / groups);
    Scores scores{type, logits, token * stride, bias, scoring};
    if (scoring == Scoring::softmax) {
      for (Index e = lane; e < experts; e += wave::kWidth) scores.largest = greater(scores.largest, scores.logit(e));
      scores.largest = wave::max(scores.largest, lane);
      for (Index e = lane; e < experts; e += wave::kWidth) scores.sum += scores.relative(e);
      scores.sum = greater(wave::sum(scores.sum, lane), 1.0f);
    }

    std::uint64_t open = 0;
    Ranking of_groups{groups, lane, [&](Index g) { return candidate(scores.merit(g, members), g); }};
    for (Index n = 0; kept_groups < groups && n < kept_groups; ++n)
      open |= std::uint64_t{1} << candidate_index(of_groups.next());

    // Each weight is written and rescaled by one lane, so none reads what another wrote.
    float sum = 0;
    Ranking of_experts{experts, lane, [&](Index e) {
                         return kept_groups == groups || open >> int(e) / members & 1 ? candidate(scores.key(e), e) : 0;
                       }};
    for (Index j = 0; j < k; ++j) {
      const std::int32_t pick =
          table ? table[clamp_index(tokens[token], 0, vocabulary - 1) * k + j] : candidate_index(of_experts.next());
      const float p = scores.p(pick);
      sum += p;
      if (j % wave::kWidth != lane) continue;
      ids[token * width + j] = pick;
      weights[token * width + j] = p;
    }
    for (Index j = lane; j < k; j += wave::kWidth)
      weights[token * width + j] = weights[token * width + j] / (normalize ? sum + 1e-20f : 1) * scale;
    for (Index j = k + lane; j < width; j += wave::kWidth) {
      ids[token * width + j] = std::int32_t(experts + j - k);
      weights[token * width + j] = 1;
    }
  }
}

}  // namespace ferry
