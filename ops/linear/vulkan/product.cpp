#include "ops/linear/vulkan/product.hpp"
#include "offload/vulkan/shaders.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/elementwise/vulkan/elementwise.hpp"
#include "ops/linear/kernels.hpp"
#include "ops/linear/vulkan/arguments.h"

namespace ferry::vulkan {
namespace {

using Loop = Tiling::Loop;

constexpr Index kMostStreamed = 8;  // tokens on one matrix
constexpr int kStreamThreads = 128, kLeastLanes = 16;

// Whether one shader can take the rows of both in turn.
bool can_interleave(const Product& p) {
  const auto layout = [](const Matrix& w) {
    return std::tuple{
        w.type,       w.aligned,      w.matrix_stride, w.row_stride, w.scale_matrix_stride, w.scale_row_stride,
        w.block.rows, w.block.columns};
  };
  return layout(p.weights) == layout(*p.up) && p.bias.strides() == p.up_bias.strides();
}

Decline multiply_apart(Pass& pass, const Tiling& tiling, const Product& p) {
  const View gate = pass.carver.take(Type::f32, p.out.extents()), up = pass.carver.take(Type::f32, p.out.extents());
  multiply(pass, tiling, {.x = p.x, .weights = p.weights, .out = gate, .bias = p.bias, .fan_out = p.fan_out});
  multiply(pass, tiling, {.x = p.x, .weights = *p.up, .out = up, .bias = p.up_bias, .fan_out = p.fan_out});
  return swiglu(pass, {gate[0], up[0], p.out[0], p.glu});
}

ConstView find_exponents(Pass& pass, const ConstView& x) {
  const Index rows = x.extent(0) * x.extent(1);
  const View exponents = pass.carver.take(Type::i32, {rows});
  pass.run(shaders::exponents, Pass::each(rows * pass.adapter().subgroup),
           ExponentArguments{pass.in(x), pass.out(exponents), byte_stride(x, 0), byte_stride(x, 1), rows,
                             int(x.extent(1)), int(x.extent(2)), rows_aligned(x) && x.extent(2) % 8 == 0});
  return exponents;
}

// A shader, with the two specialisation constants that are its own.
struct ProductShader {
  const Shader* shader;
  int threads, rows, lanes;
  std::array<int, 2> constants;
};

ProductShader design_stream(Pass& pass, const Tiling& tiling, const Product& p, bool whole, Index rows) {
  const Index pieces = ceil_div(p.weights.columns, 32), others = tiling.count * p.x.extent(0);
  int lanes = kStreamThreads;
  while (lanes > kLeastLanes && 7 * round_up(pieces, lanes) > 8 * pieces) lanes /= 2;
  const bool dots = is_gguf(p.weights.type) && p.x.type() == Type::bf16 && whole && pass.takes_dots();
  // More rows share the work on x, while there are workgroups enough.
  int each = !whole ? 2 : dots && tiling.tile < 4 ? 8 : 4;
  while (each > 2 && others * rows * lanes < Index{2} * pass.adapter().compute_units * kStreamThreads * each) each /= 2;
  return {&shaders::few_tokens, kStreamThreads, kStreamThreads / lanes * each, lanes, {each, dots}};
}

// f16 holds the other formats exactly, or as closely as the contract asks.
ProductShader design_matrices(Pass& pass, const Tiling& tiling, const Matrix& w) {
  pass.takes_matrices();
  const int terms = w.type == Type::f32 || w.type == Type::e4m3 || w.type == Type::e4m3_fnuz ? 2 : 1;
  const int rows = 4 * pass.adapter().subgroup;
  constexpr Index kBesides = 11 << 10;  // the largest table, and the numbers of each row and token
  const bool deep = (terms * rows + tiling.tile) * 9 * 16 + kBesides <= pass.adapter().shared_bytes;
  return {&shaders::matrix_tiles, 2 * rows, rows, 0, {deep ? 2 : 1, terms}};
}

// Few tiles leave most of a GPU idle, so their columns are split.
Index splits_for(const Pass& pass, const Tiling& tiling, Index tiles, Index columns, Index bytes_each) {
  constexpr Index kLeastColumns = 256, kMostBytes = 8 << 20;
  if (tiling.groups || tiling.loop == Loop::few_tokens) return 1;
  return greater<Index>(
      std::min({2 * pass.adapter().compute_units / tiles, columns / kLeastColumns, kMostBytes / bytes_each}), 1);
}

}  // namespace

Tiling::Tiling(Pass& pass, Type x, Index tokens, const ConstView& ids, Index matrices) : groups(ids) {
  const Index each = ids ? ceil_div(tokens, greater<Index>(matrices, 1)) : tokens;
  if (ids ? each <= 2 || tokens <= kMostStreamed : tokens <= kMostStreamed) {
    loop = Loop::few_tokens, tile = ids || tokens <= 1 ? 1 : tokens == 2 ? 2 : 4;
  } else if (const Index least = Index{2} * pass.adapter().matrices.m; x == Type::bf16 && pass.has_matrices()) {
    loop = Loop::matrix_tiles, tile = each <= least ? least : each <= 2 * least ? 2 * least : 4 * least;
  } else {
    loop = Loop::plain_tiles, tile = each <= 32 ? 16 : 64;
  }
  count = ceil_div(tokens, tile);
  if (!ids || loop == Loop::few_tokens) return;
  count = tokens / tile + matrices + 1;
  const View sorted = pass.carver.take(Type::i32, {tokens + 3 * count});
  pass.run(shaders::sort, {matrices + 1, kLeastThreads},
           SortArguments{pass.in(ids), pass.out(sorted), int(tokens), int(matrices), int(tile)});
  groups = sorted;
}

Decline multiply(Pass& pass, const Tiling& tiling, const Product& p) {
  const Matrix& w = p.weights;
  const Index batch = p.out.extent(0), tokens = p.out.extent(1), rows = p.up ? 2 * w.rows : w.rows;
  if (!are_short({batch, tokens, rows, w.columns, w.count, tiling.count})) return kTooLong;
  if (pass.activations == Activations::fp8 && w.scales && !pass.portable) return "Vulkan has no FP8 products";
  if (p.out.size() == 0) return nullptr;
  if (p.up && !can_interleave(p)) return multiply_apart(pass, tiling, p);
  const bool whole = is_whole(w) && rows_aligned(p.x), on_matrices = tiling.loop == Loop::matrix_tiles;
  const ProductShader design = on_matrices                        ? design_matrices(pass, tiling, w)
                               : tiling.loop == Loop::plain_tiles ? ProductShader{&shaders::plain_tiles, 256, 64}
                                                                  : design_stream(pass, tiling, p, whole, rows);
  const ConstView exponents = on_matrices ? find_exponents(pass, p.x) : ConstView{};
  const Stored up = p.up ? matrix_in(pass, *p.up) : Stored{};
  const Index row_tiles = ceil_div(rows, design.rows), groups = batch * row_tiles * tiling.count;
  const auto [m, n, k] = pass.adapter().matrices;
  const double work = double(groups) * design.rows * double(w.columns) *
                      (2 * double(tiling.tile) * (on_matrices ? 1 : kWorkOfAFlop) + kWorkOfAByte);
  const Index pairs = ceil_div(rows, 2),
              splits = splits_for(pass, tiling, groups, w.columns, 8 * batch * tokens * pairs);
  const View parts = splits > 1 ? pass.carver.take(Type::f32, {batch, splits, tokens, 2 * pairs}) : View{};
  const ProductArguments arguments{.w = matrix_in(pass, w),
                                   .up_values = up.values,
                                   .up_scales = up.scales,
                                   .x = pass.in(p.x),
                                   .to = pass.out(p.out),
                                   .groups = pass.in(tiling.groups),
                                   .exponents = pass.in(exponents),
                                   .bias = pass.in(p.bias),
                                   .up_bias = pass.in(p.up_bias),
                                   .parts = pass.out(parts),
                                   .x_batch = byte_stride(p.x, 0),
                                   .x_row = byte_stride(p.x, 1),
                                   .to_batch = byte_stride(p.out, 0),
                                   .to_row = byte_stride(p.out, 1),
                                   .bias_matrix = byte_stride(p.bias, 0),
                                   .bias_row = byte_stride(p.bias, 1),
                                   .tokens = int(tokens),
                                   .fan_out = int(p.fan_out),
                                   .token_tiles = int(tiling.count),
                                   .row_tiles = int(row_tiles),
                                   .splits = int(splits),
                                   .lanes = design.lanes,
                                   .to_type = int(p.out.type()),
                                   .slope = p.glu.slope,
                                   .limit = p.glu.limit,
                                   .offset = p.glu.offset};
  const int gated = p.up.has_value();
  pass.run(
      *design.shader,
      {groups * splits, design.threads,
       constants_for(w, whole,
                     {m, n, k, gated, int(p.x.type()), int(tiling.tile), design.constants[0], design.constants[1]}),
       work},
      arguments);
  if (splits == 1) return nullptr;
  pass.in(parts), pass.in(p.bias), pass.in(p.up_bias), pass.out(p.out);  // of the same arguments
  pass.run(shaders::sum_splits,
           {batch * tokens * ceil_div(pairs, 64), 64, constants_for({.type = Type::f32}, true, {m, n, k, gated})},
           arguments);
  return nullptr;
}

Decline linear(Pass& pass, const LinearCall& call) {
  const Tiling tiling{pass, call.x.type(), call.x.extent(1), call.groups, call.weights.count};
  return multiply(pass, tiling, {call.x, call.weights, call.out, call.up, {.limit = call.limit}});
}

}  // namespace ferry::vulkan
