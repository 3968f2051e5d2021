// Linear products and experts are one product, with three main loops.
#pragma once

#include "offload/vulkan/pass.hpp"
#include "ops/common/epilogue.hpp"
#include "ops/common/matrix.hpp"
#include "ops/linear/fusion.hpp"

namespace ferry::vulkan {

/// Which loop takes some tokens, and in what tiles.
struct Tiling {
  enum class Loop { few_tokens, plain_tiles, matrix_tiles };

  /// With `groups`, which has the matrix of each of the tokens, it sorts them if that pays.
  Tiling(Pass& pass, Type x, Index tokens, const ConstView& groups, const Matrix& weights);

  Loop loop;
  Index tile, count;
  ConstView groups;  ///< As `ProductArguments` has them.
};

/// x and out are [batch, tokens, width]. With groups the batch is 1, and `fan_out` consecutive rows of out read one row
/// of x. With `up`, out is the GLU of the two products. Biases are [matrices, rows] f32. Only the loop for
/// few tokens takes a fusion.
struct Product {
  ConstView x;
  Matrix weights;
  View out;
  std::optional<Matrix> up = {};
  Glu glu = {};
  ConstView bias = {}, up_bias = {};
  Index fan_out = 1;
  Fusion fusion = {};
};

Decline multiply(Pass& pass, const Tiling& tiling, const Product& product);

}  // namespace ferry::vulkan
