#include "ops/common/select.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry {

namespace {

// The cut tells each wave how many winners and ties come before its share.
void select_winners(const Launch& launch, const TopKCall& call, const Selection& selection) {
  const ConstView &score_view = call.scores, &length_view = call.lengths;
  const View& position_view = call.positions;
  const Index columns = score_view.extent(1), stride = score_view.stride(0), k = position_view.extent(1);
  const Type type = score_view.type();
  const void* scores = score_view.data();
  const auto* lengths = static_cast<const std::int32_t*>(length_view.data());
  auto* positions = static_cast<std::int32_t*>(position_view.data());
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

}  // namespace

void top_k_omp(const Launch& launch, const TopKCall& call, Pass& pass) {
  const bool runs = pass.launches && call.positions.size() > 0;
  if (!top_k_on_host(launch, call, pass)) {
    if (Sieve::pays(launch, call)) {
      if (const Sieve sieve{launch, call, pass.carver}; runs) sieve.run(launch, call);
    } else if (const Selection selection{launch, call.scores, pass.carver}; runs) {
      select_winners(launch, call, selection);
    }
  }
  if (runs && call.paging) find_slots_omp(launch, call.positions, *call.paging, call.positions);
}

}  // namespace ferry
