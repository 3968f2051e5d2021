// Tuned top-k, with a launch for each level.
#include "offload/hip/pass.hpp"
#include "ops/indexer/tuned/selector.hpp"

namespace ferry::tuned {
namespace {

using namespace selection;

constexpr int kThreads = 1024, kLongest = kKeysAThread * kThreads;
using Body = Selector<kThreads>;

__global__ __launch_bounds__(kThreads) void select_segment(Select p) { Body::run(p, blockIdx.x, OwnKernel{}); }

}  // namespace

Decline top_k(Pass& pass, const TopKCall& call) {
  if (call.positions.extent(1) > kMostWinners) return "k must be at most 2048";
  if (call.positions.size() == 0) return nullptr;
  const Index rows = call.scores.extent(0), columns = call.scores.extent(1), halves = ceil_div(columns, kLongest / 2);
  // Shorter segments are quicker, while there are compute units for them and one more launch takes their winners.
  const bool halve =
      columns > kLongest && rows * halves <= pass.compute_units && halves * call.positions.extent(1) <= kLongest / 2;
  for_each_level(call, halve ? kLongest / 2 : kLongest, pass.carver, [&](const Select& p) {
    pass.launch("top_k", select_segment, {rows * p.segments, kThreads, sizeof(Body::Shared)}, p);
  });
  return nullptr;
}

}  // namespace ferry::tuned
