// Tuned top-k, with a launch for each level.
#include "ops/indexer/tuned/selector.hpp"

namespace ferry::tuned {
namespace {

using namespace selection;

constexpr int kThreads = 1024, kLongest = kKeysAThread * kThreads;
using Body = Selector<kThreads>;

__global__ __launch_bounds__(kThreads) void select_segment(Select p) { Body::run(p, blockIdx.x, OwnKernel{}); }

// Sizes the workspace; and given one, queues the launches.
Index select(const Queue& queue, const TopKCall& call, std::byte* workspace, bool launches) {
  if (call.positions.size() == 0) return 0;
  const Index rows = call.scores.extent(0), columns = call.scores.extent(1), halves = ceil_div(columns, kLongest / 2);
  // Shorter segments are quicker, while there are compute units for them and one more launch takes their winners.
  const bool halve =
      columns > kLongest && rows * halves <= queue.compute_units && halves * call.positions.extent(1) <= kLongest / 2;
  Carver carver{workspace};
  for_each_level(call, halve ? kLongest / 2 : kLongest, carver, [&](const Select& p) {
    if (launches)
      hip::launch("top_k", select_segment, {rows * p.segments, kThreads, sizeof(Body::Shared), true}, queue.stream, p);
  });
  return carver.bytes();
}

}  // namespace

Offer<TopKCall> top_k(const Queue& queue, const TopKCall& call) {
  if (call.positions.extent(1) > kMostWinners) return {"k must be at most 2048"};
#ifdef __NVCC__
  if (cluster_size(queue, call) > 0) return {nullptr, 0, select_in_clusters};
#endif
  return {nullptr, select(queue, call, nullptr, false),
          [](const Queue& queue, const TopKCall& call, std::byte* workspace) { select(queue, call, workspace, true); }};
}

}  // namespace ferry::tuned
