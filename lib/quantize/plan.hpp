// What becomes of each tensor of a checkpoint.
#pragma once

#include "lib/checkpoint/stored.hpp"
#include "lib/model/load/inventory.hpp"

namespace ferry::quantizer {

enum class Action {
  copy,  // bytes that are no floating-point numbers
  keep,  // the same values in the same encoding
  to_mxfp4,
  to_fp8,
  to_bf16,
};

/// One weight of the output, with its scales.
struct Item {
  std::string name;
  std::vector<Index> shape;  // in values
  Component part;            // in the report
  Action action;
  StoredRows source;  // the first of `matrices`
  Index matrices = 1;
  Index expert = -1;

  Encoding encoding() const;
  /// Of the output's scales. `usual` is the checkpoint's FP8 block.
  Block block(Block usual) const;
  /// The values, and then any scales. They have no place yet.
  std::vector<Tensor> outputs(Block usual) const;
  Index source_bytes() const;
};

/// One file of the output: a layer, or all that belongs to none.
struct Shard {
  std::string file;
  Index layer;  // -1 for none
  std::vector<Item> items;
};

struct Plan {
  std::vector<Shard> shards;
  std::vector<std::string> notices;
  Index last_quantized_layer = -1;  // of those with experts that become MXFP4
};

/// The items point into `tensors`. With `wide_mlps`, no MLP but a routed expert of the main layers is left in FP8.
Plan make_plan(const Config& config, const TensorIndex& tensors, bool rest_fp8, bool wide_mlps);

}  // namespace ferry::quantizer
