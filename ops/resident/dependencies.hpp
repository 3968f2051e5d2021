// Which stages a stage must wait for, from the memory that each reads and writes.
#pragma once

#include <ferry/view.hpp>

#include <vector>

namespace ferry::internal {

/// What no stage writes, such as weights, may be left out. Views may be absent.
struct Accesses {
  std::vector<ConstView> reads, writes;
  std::vector<ConstView> polls = {};  // reads that themselves wait for the writer
};

/// Two stages conflict if one writes what the other reads or writes, or the later what the earlier polls. The later
/// then comes after the earlier by a chain of needs, and no need follows from the others.
class FERRY_API Dependencies {
 public:
  /// Appends a stage, and gives those that it needs, latest first.
  std::vector<int> add(Accesses accesses);

 private:
  struct Node {
    Accesses accesses;
    std::vector<char> follows;  // for each earlier stage
  };
  std::vector<Node> nodes_;
};

}  // namespace ferry::internal
