// Which part of a model a rank holds, and which site holds each layer and expert.
#pragma once

#include <ferry/types.hpp>

#include <limits>
#include <optional>
#include <span>
#include <vector>

namespace ferry {

struct Run {
  Index first, count;
};

/// The embedding, the head and the MTP layer are always on the first site.
struct Placement {
  /// This rank's run of `count` things, in whole units. The first ranks have the longer ones, and some may have none.
  Run share(Index count, Index unit = 1) const;
  Index site_of(std::size_t layer) const { return layer < sites.size() ? sites[layer] : 0; }

  bool in_group = false;
  Index rank = 0, ranks = 1;
  std::vector<Index> sites = {};
  /// A layer's site holds this many of its routed experts, and `last_site` the rest.
  Index kept_experts = std::numeric_limits<Index>::max(), last_site = 0;
  bool without_experts = false;  ///< For calibration, which loads them one at a time.
};

/// In bytes, with its caches.
struct LayerSize {
  Index without_experts, an_expert;
};

/// Fills the sites in order with whole layers. If the last is to take only what the others cannot, or if whole layers
/// do not fit, it gets the same number of experts of every layer, as few as may be; and then layers too.
/// `rooms` has the bytes that each site has for layers. Nothing, if they do not fit.
std::optional<Placement> place_layers(std::span<const LayerSize> layers, std::optional<LayerSize> mtp, Index experts,
                                      const std::vector<Index>& rooms, bool spare_the_last);

}  // namespace ferry
