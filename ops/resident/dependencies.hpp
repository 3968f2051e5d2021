// Which stages a stage must wait for, from the memory that each reads and writes.
#pragma once

#include <ferry/view.hpp>

#include <vector>

namespace ferry::internal {

/// What no stage writes, such as weights, may be left out. Views may be absent.
struct Accesses {
  std::vector<ConstView> reads, writes;
};

/// Two stages conflict if one writes what the other reads or writes. The later then comes after the earlier by a chain
/// of needs, and no need follows from the others.
class FERRY_API Dependencies {
 public:
  /// Appends a stage, and gives those that it needs, latest first. One that `follows_all` conflicts with every other.
  std::vector<int> add(Accesses accesses, bool follows_all = false);
  /// The latest stage that writes any of it, or -1.
  int writer_of(const ConstView& view) const;

 private:
  struct Node {
    Accesses accesses;
    std::vector<char> follows;  // for each earlier stage
  };
  std::vector<Node> nodes_;
};

}  // namespace ferry::internal
