#include "offload/hip/pass.hpp"
#include "ops/streams/tuned/bodies.hpp"

namespace ferry::tuned {
namespace streams {
namespace {

__global__ __launch_bounds__(kThreads) void project_streams(Streams p) {
  OwnKernel place;
  Projector::run(p, blockIdx.x, place);
}

// The first workgroups have the longest way to go.
__global__ __launch_bounds__(kThreads) void join_and_weigh(Streams p) {
  OwnKernel place;
  const Word weighers = p.has_mix ? (p.tokens - 1) / kWaves + 1 : 0;
  if (blockIdx.x >= weighers) return join(p, blockIdx.x - weighers, place);
  place.ready();
  weigh(p, blockIdx.x);
}

}  // namespace
}  // namespace streams

Decline mix_streams(Pass& pass, const StreamsCall& call) {
  using namespace streams;
  if (const Decline reason = objection(call)) return reason;
  Streams p = describe(call, false);
  p.records = pass.carver.take<bf16>(call.connection ? Index{p.tokens} * p.record : 0);
  // Its weights are as large as 48 tokens.
  p.run *= int(clamp_index(Index{p.tokens} * p.blocks / (16 * kWaves * pass.compute_units), 1, 16));
  pass.launch("project_streams", project_streams,
              {p.blocks * ceil_div(p.tokens, p.run), kThreads, sizeof(Projector::Shared)}, p);
  if (!call.connection) return nullptr;
  return pass.launch("join_streams", join_and_weigh,
                     {p.tokens * p.parts(kWaveWidth) + (p.has_mix ? ceil_div(p.tokens, kWaves) : 0), kThreads}, p);
}

}  // namespace ferry::tuned
