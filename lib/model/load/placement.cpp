#include "lib/model/load/placement.hpp"

#include "offload/integers.hpp"

namespace ferry {
namespace {

std::optional<Placement> try_keeping(Index kept, std::span<const LayerSize> layers, std::optional<LayerSize> mtp,
                                     Index experts, std::vector<Index> rooms, bool last_takes_layers) {
  const Index last = std::ssize(rooms) - 1;
  Placement placement{.kept_experts = kept, .last_site = last};
  Index site = 0;
  const auto at_home = [&](const LayerSize& layer) { return layer.without_experts + kept * layer.an_expert; };
  const auto add = [&](const LayerSize& layer) {
    rooms[site] -= at_home(layer);
    rooms[last] -= (experts - kept) * layer.an_expert;
  };
  if (mtp) add(*mtp);
  if (rooms[0] < 0) return std::nullopt;
  for (const LayerSize& layer : layers) {
    while (site < last && rooms[site] < at_home(layer)) ++site;
    add(layer);
    placement.sites.push_back(site);
  }
  const bool last_is_used = site == last || kept < experts;
  if ((last_is_used && rooms[last] < 0) || (site == last && !last_takes_layers)) return std::nullopt;
  return placement;
}

}  // namespace

Run Placement::share(Index count, Index unit) const {
  const auto start = [&](Index r) { return ceil_div(count / unit * r, ranks) * unit; };
  return {start(rank), start(rank + 1) - start(rank)};
}

std::optional<Placement> place_layers(std::span<const LayerSize> layers, std::optional<LayerSize> mtp, Index experts,
                                      const std::vector<Index>& rooms, bool spare_the_last) {
  for (Index kept = experts; kept >= 0; --kept)
    if (auto placement = try_keeping(kept, layers, mtp, experts, rooms, !spare_the_last)) return placement;
  for (Index kept = 0; spare_the_last && kept <= experts; ++kept)
    if (auto placement = try_keeping(kept, layers, mtp, experts, rooms, true)) return placement;
  return std::nullopt;
}

}  // namespace ferry
