#include "offload/launch.hpp"
#include "offload/omp/wave.hpp"
#include "ops/common/paging.hpp"

namespace ferry {

void find_slots_omp(const Launch& launch, const ConstView& position_view, const Paging& paging, const View& slot_view) {
  constexpr Index kPiece = 128;
  const Index k = position_view.extent(1), pieces = ceil_div(k, kPiece);
  const auto* positions = static_cast<const std::int32_t*>(position_view.data());
  auto* slots = static_cast<std::int32_t*>(slot_view.data());
  FERRY_UNPACK_PAGING(paging);
  const Grid grid = launch.grid(position_view.extent(0) * pieces);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(positions, slots, table, lengths, starts)
  for (Index id = 0; id < lanes; ++id) {
    const Index token = wave::item(id) / pieces, begin = wave::item(id) % pieces * kPiece;
    const Keys keys = FERRY_REPACK_PAGING.keys(token);
    for (Index j = begin + wave::lane(id); j < lesser(begin + kPiece, k); j += wave::kWidth) {
      const Index position = positions[token * k + j];
      slots[token * k + j] = position >= 0 && position < keys.count ? keys.slot(position) : -1;
    }
  }
}

}  // namespace ferry
