// What tuned routing is given.
#pragma once

#include "ops/moe/kernels.hpp"

namespace ferry::tuned::routing {

struct Route {
  const void* logits;
  Type type;
  Index stride;
  const float* bias;
  int experts, k, shared, groups, kept_groups;
  bool softmax, softplus, normalize;
  float scale;
  std::int32_t* ids;
  float* weights;
  const std::int32_t *table, *tokens;  // of a fixed choice
  int vocabulary;
};

inline Route describe_route(const RouteCall& call) {
  const Routing& routing = call.routing;
  return {.logits = call.logits.data(),
          .type = call.logits.type(),
          .stride = call.logits.stride(0),
          .bias = static_cast<const float*>(routing.bias.data()),
          .experts = int(call.logits.extent(1)),
          .k = int(call.ids.extent(1) - routing.shared),
          .shared = int(routing.shared),
          .groups = int(routing.groups),
          .kept_groups = int(routing.kept_groups),
          .softmax = routing.scoring == Scoring::softmax,
          .softplus = routing.scoring == Scoring::sqrt_softplus,
          .normalize = routing.normalize,
          .scale = routing.scale,
          .ids = static_cast<std::int32_t*>(call.ids.data()),
          .weights = static_cast<float*>(call.weights.data()),
          .table = static_cast<const std::int32_t*>(call.fixed.table.data()),
          .tokens = static_cast<const std::int32_t*>(call.fixed.tokens.data()),
          .vocabulary = call.fixed.table ? int(call.fixed.table.extent(0)) : 0};
}

}  // namespace ferry::tuned::routing
