#include "offload/omp/wave.hpp"
#include "ops/linear/kernels.hpp"

namespace ferry {

// A counting sort with a wave for each group. Every wave reads all ids, so none waits for another.
void schedule_omp(const Launch& launch, const std::int32_t* ids, Index tokens, Index groups, int tile, Place* places) {
  const Grid grid = alone_if_short(launch, (groups + 1) * tokens).grid(groups + 1);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(ids, places)
  for (Index id = 0; id < lanes; ++id) {
    const int group = int(wave::item(id)), lane = wave::lane(id);
    int earlier = 0, members = 0;
    for (Index token = lane; token < tokens; token += wave::kWidth) {
      const int other = sorting_group(ids[token], int(groups));
      earlier += other < group;
      members += other == group;
    }
    earlier = wave::sum(earlier, lane);
    members = wave::sum(members, lane);
    int placed = 0;
    for (Index token = lane; placed < members; token += wave::kWidth) {
      const bool mine = token < tokens && sorting_group(ids[token], int(groups)) == group;
      const wave::Census census = wave::count(mine, lane);
      const int rank = placed + census.before;
      if (mine) places[earlier + rank] = place_of(int(token), group, rank, members, tile);
      placed += census.total;
    }
  }
}

}  // namespace ferry
