// A checkpoint's tensors, against those that its configuration calls for.
#pragma once

#include <map>

#include "lib/checkpoint/stored.hpp"
#include "lib/model/config.hpp"
#include "lib/model/load/role.hpp"

namespace ferry::internal {

/// Throws Error, naming the tensor, if one that the model needs is missing or misshapen, or if a module that runs has
/// one that would change its result and that Ferry does not apply.
FERRY_API void check_weights(const Config& config, const TensorIndex& tensors);

/// One matrix of one routed expert.
struct ExpertMatrix {
  std::string name;  // as a tensor of its own
  StoredRows rows;
  Component part;
  Index expert;
};

/// What the blocks make of the tensors. Those of an MTP layer count as far as it is whole.
struct Inventory {
  std::map<const Tensor*, Role> roles;
  std::map<const Tensor*, std::vector<ExpertMatrix>> experts;  // by the tensor that has their values
};

FERRY_API Inventory take_inventory(const Config& config, const TensorIndex& tensors);

}  // namespace ferry::internal
