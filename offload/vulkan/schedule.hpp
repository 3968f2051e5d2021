// Dispatches in levels, with a barrier after each level and no other.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "offload/vulkan/shared.h"

namespace ferry::vulkan {

/// The bytes from `begin` up to `end`. With a period, only the first `run` of every so many.
struct Access {
  bool conflicts(const Access& other) const {
    if ((!writes && !other.writes) || begin >= other.end || other.begin >= end) return false;
    if (period == 0 || period != other.period) return true;
    const Address later = (other.begin % period + period - begin % period) % period;
    return later < run || later + other.run > period;
  }

  Address begin, end;
  bool writes;
  Address run = 0, period = 0;
};

template <class Item>
class Schedule {
 public:
  struct Level {
    std::vector<Item> items;
    std::vector<Access> accesses;
  };

  /// The level for what has these accesses: the earliest of the last few that follows all that it conflicts with.
  std::vector<Item>& level_for(std::span<const Access> accesses) {
    constexpr std::size_t kReach = 6;
    const auto conflicts = [&](const Access& earlier) {
      return std::ranges::any_of(accesses, [&](const Access& own) { return own.conflicts(earlier); });
    };
    std::size_t place = levels.size();
    while (place > 0 && levels.size() - place < kReach && std::ranges::none_of(levels[place - 1].accesses, conflicts))
      --place;
    Level& level = place < levels.size() ? levels[place] : levels.emplace_back();
    level.accesses.insert(level.accesses.end(), accesses.begin(), accesses.end());
    return level.items;
  }

  std::vector<Level> levels;
};

}  // namespace ferry::vulkan
