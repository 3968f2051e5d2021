// Models with random weights, which need no files.
#pragma once

#include <ferry/decoder.hpp>

#include <map>

#include "lib/checkpoint/stored.hpp"
#include "lib/model/load/role.hpp"

namespace ferry {

/// Stands in for a checkpoint's tensors: it has whichever is asked for.
class RandomTensors {
 public:
  /// Tensors take their seeds in turn; or `by_place`, so that ranks which load different parts agree on the common
  /// ones.
  RandomTensors(const SyntheticModel& model, bool has_experts, bool by_place)
      : format_(model.weights),
        has_experts_(has_experts),
        by_place_(by_place),
        first_seed_(model.seed),
        seed_(model.seed) {}

  StoredRows find(const std::string& name, const std::vector<Index>& shape, Role role);

  /// Fills the contiguous arrays that hold tensors like `rows`. A matrix keeps the size of its input.
  void fill(Context& ctx, const StoredRows& rows, const View& values, const View& scales);

 private:
  Type type_of(Role role, Index columns) const;

  Type format_;
  bool has_experts_, by_place_;
  std::uint64_t first_seed_, seed_;
  std::map<std::string, std::pair<Tensor, Form>> tensors_;
};

}  // namespace ferry
