#pragma once

#include "offload/launch.hpp"
#include "offload/numbers.hpp"
#include "offload/pass.hpp"
#include "ops/common/matrix.hpp"
#include "ops/linear/fusion.hpp"
#include "ops/linear/schedule.hpp"

namespace ferry {

/// The tokens that share one pass over the weights in the product for a few.
constexpr int kTileTokens = 4;

/// x and out are [batch, tokens, width]. With `places` the batch is 1, each token takes the matrix of its group, and
/// `fan_out` consecutive rows of out read one row of x.
struct Product {
  ConstView x;
  Matrix weights;
  View out;
  const Place* places = nullptr;
  int tile = 0;  ///< Of the places.
  Index fan_out = 1;
};

/// The most tokens in a tile of a grouped product.
int tile_tokens(const Launch& launch, const ConstView& x, const Matrix& weights, Index tokens);

/// Sorts `tokens` by their entry in `ids` into tiles.
void schedule_omp(const Launch& launch, const std::int32_t* ids, Index tokens, Index groups, int tile, Place* places);

/// With `places` it takes no workspace.
void product_omp(const Launch& launch, const Product& product, Pass& pass);

namespace panels {
/// Of the product on the matrix units; or 0 if that does not serve.
int tile_tokens(const Launch& launch, const ConstView& x, const Matrix& weights, Index tokens, bool grouped);
void multiply(const Launch& launch, const Product& product, int tile, Pass& pass);
}  // namespace panels

namespace gguf {
/// What `ferry::product_omp` runs on GGUF's blocks without the matrix units.
void product_omp(const Launch& launch, const Product& product);
}  // namespace gguf

/// What `product_omp` runs for one token.
void matvec_omp(const Launch& launch, const ConstView& x, const Matrix& weights, const View& out);

/// x and out are [batch, tokens, width]. With `groups` the batch is 1.
struct LinearCall {
  ConstView x, groups;
  Matrix weights;
  View out;
  std::optional<Matrix> up = {};  // if given, out is the SwiGLU of the two products, in bf16
  float limit = kInfinity;        // of that
  Fusion fusion = {};
};

FirstUse first_use(const LinearCall& call);

/// A matrix as a batch of one.
template <class Void>
BasicView<Void> as_batch(const BasicView<Void>& view) {
  return {view.data(), view.type(), {1, view.extent(0), view.extent(1)}, {0, view.stride(0), 1}};
}

}  // namespace ferry
