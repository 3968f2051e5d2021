#include <algorithm>
#include <functional>

#include "offload/numbers.hpp"
#include "ops/host/rows.hpp"
#include "ops/moe/kernels.hpp"

namespace ferry {

bool route_on_host(const Launch& launch, const RouteCall& call) {
  using host::Part;
  constexpr Index kMost = 1024;
  const Routing& routing = call.routing;
  const Index experts = call.logits.extent(1), width = call.ids.extent(1), k = width - routing.shared;
  if (!launch.has_host_loops() || routing.scoring != Scoring::sigmoid || routing.kept_groups < routing.groups ||
      experts > kMost)
    return false;
  const auto& loops = host::instruction_set(launch.isa)->in<float>();
  const auto* bias = static_cast<const float*>(routing.bias.data());
  host::share_rows(launch, call.logits.extent(0), experts, false, 16, [&](Index first, Index rows, Index, Index) {
    alignas(64) float p[kMost];
    std::uint64_t candidates[kMost];
    const Part scores = Part::of(p, kMost);
    for (Index t = first; t < first + rows; ++t) {
      loops.copy_rows(Part::of(call.logits).at(t), 1, experts, p, kMost);
      loops.unary(Unary::sigmoid, scores, 1, experts, scores);
      for (Index e = 0; e < experts; ++e) {
        p[e] = p[e] > 0 ? p[e] : 0;  // a NaN counts as -infinity
        candidates[e] = candidate(bias ? p[e] + bias[e] : p[e], e);
      }
      std::partial_sort(candidates, candidates + k, candidates + experts, std::greater{});
      auto* ids = static_cast<std::int32_t*>(call.ids.data()) + t * width;
      auto* weights = static_cast<float*>(call.weights.data()) + t * width;
      float sum = 0;
      for (Index j = 0; j < k; ++j) ids[j] = candidate_index(candidates[j]), sum += p[ids[j]];
      for (Index j = 0; j < k; ++j) weights[j] = p[ids[j]] / (routing.normalize ? sum + 1e-20f : 1) * routing.scale;
      for (Index j = k; j < width; ++j) ids[j] = std::int32_t(experts + j - k), weights[j] = 1;
    }
  });
  return true;
}

void weighted_sum_on_host(const Launch& launch, const WeightedSumCall& call) {
  using host::Part;
  const auto& loops = host::instruction_set(launch.isa)->in<float>();
  const Index k = call.y.extent(1), hidden = call.y.extent(2);
  const auto* weights = static_cast<const float*>(call.weights.data());
  Part y = Part::of(call.y);
  y.row = hidden;
  host::share_rows(launch, call.y.extent(0), hidden, true, 0.5 * double(k),
                   [&](Index first, Index rows, Index j, Index columns) {
                     for (Index i = first; i < first + rows; ++i)
                       loops.weighted_sum(y.at(i * k, j), weights + i * k, k, columns, Part::of(call.addend).at(i, j),
                                          Part::of(call.out).at(i, j));
                   });
}

}  // namespace ferry
