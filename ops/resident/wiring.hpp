// How each stage learns that its inputs have come: by flags, or by the tags in a mirror.
#pragma once

#include <span>
#include <string>

#include "ops/resident/dependencies.hpp"
#include "ops/resident/kernels.hpp"

namespace ferry::resident {

/// A stage's memory. Views may be absent.
struct Ports {
  internal::Accesses accesses;
  ConstView output = {};  // one of the writes, which the stage can mirror
  // Reads that are not listed, and which it takes from mirrors. Only a product's first can do without.
  ConstView inputs[2] = {};
};

class Wiring {
 public:
  /// Finds the stages that get a mirror.
  explicit Wiring(std::span<const Ports> ports);

  Index mirror_bytes() const { return bytes_; }
  /// Gives the stages their mirrors, in memory that starts as zeros, and their needs.
  void connect(std::byte* mirrors, std::span<Stage> stages, std::span<const std::string> names) const;

 private:
  struct Node {
    int sources[2];     // the stages that mirror its inputs, or -1
    Index mirror = -1;  // its place
  };

  int source_of(const ConstView& view, int reader) const;

  std::span<const Ports> ports_;
  std::vector<Node> nodes_;
  Index bytes_ = 0;
};

}  // namespace ferry::resident
