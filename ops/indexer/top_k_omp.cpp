#include "ops/common/select.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry {

Index top_k_omp_workspace(const Launch& launch, const TopKCall& call) {
  Carver counter;
  if (Sieve::pays(launch, call)) {
    const Sieve unused{launch, call, counter};
  } else {
    const Selection unused{launch, call.scores, counter};
  }
  return counter.bytes();
}

// The cut tells each wave how many winners and ties come before its share.
void top_k_omp(const Launch& launch, const TopKCall& call, std::byte* workspace) {
  const ConstView &score_view = call.scores, &length_view = call.lengths;
  const View& position_view = call.positions;
  if (position_view.size() == 0) return;
  const Index columns = score_view.extent(1), stride = score_view.stride(0), k = position_view.extent(1);
  const Type type = score_view.type();
  const void* scores = score_view.data();
  const auto* lengths = static_cast<const std::int32_t*>(length_view.data());
  auto* positions = static_cast<std::int32_t*>(position_view.data());
  Carver carver{workspace};
  if (Sieve::pays(launch, call)) return Sieve{launch, call, carver}.run(launch, call);
  const Selection selection{launch, score_view, carver};
  cut_by_count(launch, score_view, lengths, k, selection);

  const Index segments = selection.segments;
  const Cut* cuts = selection.cuts;
  const Grid grid = launch.grid(score_view.extent(0) * segments);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(scores, lengths, positions, cuts)
  for (Index id = 0; id < lanes; ++id) {
    const Index item = wave::item(id);
    const int lane = wave::lane(id);
    const Share share{item, segments, columns, lengths};
    std::int32_t* out = positions + share.row * k;
    write_winners(type, scores, share.row * stride, share, cuts[item], lane, out);
    if (item == share.row * segments)
      for (Index j = share.length + lane; j < k; j += wave::kWidth) out[j] = -1;
  }
}

}  // namespace ferry
