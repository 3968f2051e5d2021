#include "ops/linear/vulkan/product.hpp"
#include "offload/vulkan/shaders.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/elementwise/vulkan/elementwise.hpp"
#include "ops/linear/kernels.hpp"
#include "ops/linear/vulkan/arguments.h"
#include "ops/linear/vulkan/tiling.hpp"

namespace ferry::vulkan {
namespace {

using Loop = Tiling::Loop;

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
  multiply(pass, tiling,
           {.x = p.x, .weights = p.weights, .out = gate, .bias = p.bias, .fan_out = p.fan_out, .fusion = p.fusion});
  multiply(pass, tiling,
           {.x = p.x, .weights = *p.up, .out = up, .bias = p.up_bias, .fan_out = p.fan_out, .fusion = p.fusion});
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

int traits_of(const Tiling& tiling, const Product& p) {
  const bool is_lone = !tiling.groups && tiling.count == 1 && p.out.extent(0) == 1;
  return (p.up ? kIsGated : 0) | (is_lone ? kIsLone : 0) | (tiling.groups ? kHasGroups : 0) |
         (p.bias || p.up_bias ? kHasBias : 0) | (p.fusion.gain ? kHasNorm : 0) | (p.fusion.adds ? kDoesAdd : 0) |
         (p.out.type() == Type::f32 ? kGivesF32 : 0);
}

bool has_word_rows(const Matrix& w) {
  return is_gguf(w.type) && (Index(w.values) | w.row_stride | w.matrix_stride) % 4 == 0;
}

}  // namespace

Decline multiply(Pass& pass, const Tiling& tiling, const Product& p) {
  const Matrix& w = p.weights;
  const Index batch = p.out.extent(0), tokens = p.out.extent(1), rows = p.up ? 2 * w.rows : w.rows;
  if (!are_short({batch, tokens, rows, w.columns, w.count, tiling.count,
                  is_gguf(w.type) && w.rows > 1 ? w.row_stride : 0,
                  p.bias ? greater(p.bias.stride(0), p.bias.stride(1)) : 0}))
    return kTooLong;
  if (pass.activations == Activations::fp8 && w.scales && !pass.portable) return "Vulkan has no FP8 products";
  if (p.out.size() == 0) return nullptr;
  if (p.up && !can_interleave(p)) return multiply_apart(pass, tiling, p);
  const bool whole = is_whole(w) && rows_aligned(p.x, p.fusion.gain), on_matrices = tiling.loop == Loop::matrix_tiles;
  const ProductShader design = design_product(pass, tiling, p, whole);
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
                                   .gain = pass.in(p.fusion.gain),
                                   .parts = pass.out(parts),
                                   .x_batch = byte_stride(p.x, 0),
                                   .x_row = byte_stride(p.x, 1),
                                   .to_batch = byte_stride(p.out, 0),
                                   .to_row = byte_stride(p.out, 1),
                                   .bias_matrix = int(p.bias.stride(0)),
                                   .bias_row = int(p.bias.stride(1)),
                                   .tokens = int(tokens),
                                   .fan_out = int(p.fan_out),
                                   .token_tiles = int(tiling.count),
                                   .row_tiles = int(row_tiles),
                                   .splits = int(splits),
                                   .passes = design.passes,
                                   .slope = p.glu.slope,
                                   .limit = p.glu.limit,
                                   .offset = p.glu.offset,
                                   .eps = p.fusion.eps};
  const int traits = traits_of(tiling, p);
  std::vector constants = constants_for(
      w, whole,
      {m, n, k, traits, int(p.x.type()), int(tiling.tile), has_word_rows(w) && has_word_rows(p.up.value_or(w))});
  constants.insert(constants.end(), design.constants.begin(), design.constants.end());
  pass.run(*design.shader, {groups * splits, design.threads, constants, work}, arguments);
  if (splits == 1) return nullptr;
  pass.in(parts), pass.in(p.bias), pass.in(p.up_bias), pass.out(p.out);  // of the same arguments
  pass.run(shaders::sum_splits,
           {batch * tokens * ceil_div(pairs, 64), 64, constants_for({.type = Type::f32}, true, {m, n, k, traits})},
           arguments);
  return nullptr;
}

Decline linear(Pass& pass, const LinearCall& call) {
  const Tiling tiling{pass, call.x.type(), call.x.extent(1), call.groups, call.weights};
  return multiply(pass, tiling,
                  {.x = call.x,
                   .weights = call.weights,
                   .out = call.out,
                   .up = call.up,
                   .glu = {.limit = call.limit},
                   .fusion = call.fusion});
}

}  // namespace ferry::vulkan
