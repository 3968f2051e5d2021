#include "offload/hip/pass.hpp"
#include "ops/moe/tuned/router.hpp"

namespace ferry::tuned {
namespace {

using namespace routing;

__global__ __launch_bounds__(kWaveWidth) void route_tokens(Route r) {
  begin_kernel();
  route_token(r, blockIdx.x, dynamic_shared<Scores>());
}

}  // namespace

Decline route(Pass& pass, const RouteCall& call) {
  if (call.logits.extent(1) < 1 || call.logits.extent(1) > kMostExperts) return "there must be 1 to 512 experts";
  if (call.ids.extent(1) > kMostChosen) return "a token must have at most 32 ids";
  return pass.launch("route", route_tokens, {call.logits.extent(0), kWaveWidth, sizeof(Scores)}, describe_route(call));
}

}  // namespace ferry::tuned
