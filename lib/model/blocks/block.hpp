// A block owns its settings, its tensors' names, its sharding, its caches and scratch, and its forward function.
//
// Each kind has a header with its settings and an overload of `load_block`, and is an alternative of `BlockConfig`.
#pragma once

#include <ferry/decoder.hpp>

#include <memory>

#include "lib/model/config.hpp"
#include "lib/model/load/allocator.hpp"
#include "lib/model/load/module.hpp"

namespace ferry {

/// What the blocks of one layer are loaded from, and for.
struct LayerSource {
  const Config& model;
  const DecoderOptions& options;
  const Placement& placement;
  Index site;
  Module module, last_site;  // the layer's tensors, as they load onto its own site and onto the last
};

/// The routed experts of a block that one rank holds.
struct ExpertShare {
  Index own = 0, spilled = 0;  // on its site, and on the last
  Index bytes_each = 0;
  Index shared = 0;  // shared experts that follow its own in the stack
};

class LayerBlock {
 public:
  virtual ~LayerBlock() = default;

  /// Takes its caches and scratch, in place of any that it had.
  virtual void allocate(Allocator& /*allocator*/, Index /*site*/) {}
  /// Gives the step this rank's part of the output.
  virtual void forward(Step& step, const Input& x) const = 0;
  /// As much of that as adds the tokens to its caches.
  virtual void write_caches(Step& /*step*/, const Input& /*x*/) const {}

  ExpertShare experts;
  Choices choices;  // the arrays in which it chooses keys or experts, or finds an earlier block's choice
};

/// A block's input is the norm of the residual stream, and its output is added to the stream. With a connection there
/// are several streams, which it joins and mixes.
struct Residual {
  Input read(Step& step) const {
    if (connection) step.join_streams(*connection);
    return step.read(norm);
  }
  void write(Step& step) const {
    step.all_reduce();
    if (connection) step.add_to_streams();
  }

  Norm norm;
  std::optional<HyperConnection> connection = {};
};

}  // namespace ferry
