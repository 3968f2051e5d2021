// Where checkpoints keep a layer's experts.
#pragma once

#include "lib/model/blocks/routed_experts.hpp"
#include "lib/model/load/module.hpp"
#include "ops/moe/kernels.hpp"

namespace ferry {

/// The part of a layer's module that has its router and its experts.
Module experts_module(const Module& layer);

class StoredExperts {
 public:
  /// A run of the routed ones. `layer` is the layer's module.
  StoredExperts(const RoutedExpertsConfig& config, const Module& layer, Index hidden, Run run);

  /// Leaves this rank its part of each one's inner width, if all ranks can have as much in whole blocks of scales.
  bool cut(const Placement& placement);
  /// Appends an MLP of the same shape, unless that would change how any of them is held.
  bool append_if_alike(const Module& mlp);
  /// As one stack; or as several in order, if the device allows no array so large.
  std::vector<BiasedExperts> load() const;

  /// Gate, up and down, for each expert.
  std::array<std::vector<StoredRows>, 3> matrices;
  /// What one of those is called if each expert has tensors of its own.
  std::string name_of(Index expert, int matrix) const;

 private:
  BiasedExperts load(Run part) const;
  StoredRows own_part(const StoredRows& whole, int matrix) const;
  StoredRows find(const Module& mlp, int matrix) const;
  StoredRows find_stack(const char* name, const char* granite_name, Component part, Index rows, Index columns) const;

  RoutedExpertsConfig c_;
  Module block_, module_;
  Index hidden_;
  Run run_, inner_;
  const char* const* names_;
};

}  // namespace ferry
