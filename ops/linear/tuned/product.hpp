// The tuned product, from which linear products and experts are both made.
#pragma once

#include <initializer_list>

#include "offload/hip/pass.hpp"
#include "ops/common/epilogue.hpp"
#include "ops/gemm/kernels.hpp"
#include "ops/linear/kernels.hpp"
#include "ops/linear/tuned/tiles.hpp"

namespace ferry::tuned {

/// out[token] = first[group] * x[token / fan_out], or if `gated`, the SwiGLU of that and of the same with `second`.
struct Product {
  Matrix first, second;  // the same, unless gated
  bool gated;
  float limit;    // of that SwiGLU
  bool x_is_fp8;  // and then has a scale for each row; else it is bf16
  const std::byte* x;
  const float* x_scales;
  Index x_rows, x_stride, x_batch_stride;  // strides in bytes
  int fan_out;
  void* out;
  Type out_type;
  Index out_stride, out_batch_stride;  // in elements
  Tiles tiles;
  bool reordered, reorders_out;  // whether x, and a gated out, are in the order that `prepare` can give
  bool settled;                  // the kernel before is one of ours, and writes neither tiles nor weights
};

/// Tokens in a tile: of the streaming product, and the most of warpgroups.
constexpr int kNarrowTile = 16, kMiddleTile = 32, kWideTile = tile::kWaveWidth, kWarpgroupTile = 160;

/// Of the streaming product, for the sums of split columns.
constexpr Index kMostPartialBytes = 8 << 20;

struct Method {
  int tile;
  bool warpgroups;  ///< Whether the main loop is Hopper's own, or the streaming one.
  bool fp8;         ///< Whether x is quantised for the matrices that are.
};

/// Hopper's own, of ops/gemm/hopper/.
Decline gemm(Pass& pass, const GemmCall& call);

/// For arguments without `objection`. False unless they are one token and bf16 weights that fill the GPU.
bool one_token(Pass& pass, const LinearCall& call);
/// RDNA's, in place of that. False unless each tile is one token, and the rows fill a wave.
bool one_token(Pass& pass, const Product& p);

/// What `linear` does with f32 weights.
Decline f32_rows(Pass& pass, const LinearCall& call);

/// Why the tuned product declines these, or null.
Decline objection(Pass& pass, const ConstView& x, const Matrix& matrix);

/// For `tokens` tokens in all. `sorted` tokens are spread over the stack by their groups; others are in batches.
Method choose_method(Pass& pass, std::initializer_list<Matrix> matrices, const ConstView& out, Index tokens,
                     bool sorted);

/// The most matrices that `sort_into_tiles` takes.
constexpr int kMostGroups = 4095;
/// `distinct` promises little gain from sorting: each token is then a tile by itself.
Tiles sort_into_tiles(Pass& pass, const std::int32_t* groups, Index tokens, Index matrices, int size, bool distinct);

/// Whether a product with this matrix and method would take x in the order of `Product::reorders_out`.
inline bool takes_reordered(const Matrix& matrix, const Method& method) {
  return method.warpgroups && !method.fp8 && matrix.type == Type::e2m1x2;
}

/// `p.x` is bf16.
void multiply(Pass& pass, Product p, const Method& method);

// The steps of `multiply`.
/// Points `p` to a copy of x, in FP8 or in the order of columns that warpgroups read.
void prepare(Pass& pass, Product& p, bool fp8, bool reorder);
void stream_product(Pass& pass, const Product& p);
bool warpgroups_take(const Pass& pass, const Matrix& matrix, const ConstView& out);
/// Whether they need x reordered by `prepare`.
bool warpgroups_reorder(const Pass& pass, const Product& p, bool fp8);
void warpgroup_product(Pass& pass, const Product& p);

/// For GGUF's blocks, in place of `objection` and `multiply`. There are so many tokens for each matrix, and each is a
/// tile by itself.
Decline objection_to_spans(Pass& pass, const ConstView& x, const Matrix& matrix, Index each);
void multiply_spans(Pass& pass, const Product& p);

FERRY_DEVICE float swiglu(float gate, float up, float limit) {
  const Glu glu{1, limit};
  return glu.gated(gate) * glu.passed(up);
}

}  // namespace ferry::tuned
