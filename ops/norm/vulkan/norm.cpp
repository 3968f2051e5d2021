#include "offload/vulkan/shaders.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/formats/vulkan/formats.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/norm/kernels.hpp"
#include "ops/norm/vulkan/arguments.h"

namespace ferry::vulkan {
namespace {

// `terms` is -1 for x as it is.
Decline run_norm(Pass& pass, const ConstView& like, Index terms, bool accumulates, NormArguments a) {
  if (like.type() == Type::f64) return kNoF64;
  if (!are_short({like.extent(1), terms})) return kTooLong;
  a.width = int(like.extent(1));
  const int threads = threads_for_row(pass, a.width, 8);
  pass.run(shaders::norm,
           {a.width > 0 ? like.extent(0) : 0,
            threads,
            {known_type({a.x, a.addend, a.stream, a.gain, a.bias, a.to, a.second_gain, a.second_to}), int(terms),
             (a.gain.data != 0) + (a.second_gain.data != 0), a.stream.data != 0, a.addend.data != 0, accumulates,
             a.bias.data != 0, a.width <= 8 * threads}},
           a);
  return nullptr;
}

Matrix as_matrix(const ConstView& table) {
  return {.type = table.type(),
          .count = 1,
          .rows = table.extent(0),
          .columns = values_in(table.type(), table.extent(1)),
          .values = static_cast<const std::byte*>(table.data()),
          .row_stride = byte_stride(table, 0),
          .aligned = rows_aligned(table)};
}

// Rows that follow each other without gaps, whatever the stride of a dimension with one entry.
Rows terms_in(Pass& pass, const ConstView& y) {
  return rows_in(pass, y.reshape({y.extent(0) * y.extent(1), y.extent(2)}));
}

}  // namespace

Decline norm(Pass& pass, const NormCall& call) {
  if (call.ids) {
    const Decline reason = dequantize(pass, {as_matrix(call.x), call.residual, call.ids});
    return reason || !call.gain ? reason
                                : norm(pass, {.x = call.residual, .gain = call.gain, .eps = call.eps, .out = call.out});
  }
  return run_norm(pass, call.out, call.weights ? call.weights.extent(1) : -1, true,
                  {.x = call.weights ? terms_in(pass, call.x) : rows_in(pass, call.x),
                   .addend = rows_in(pass, call.addend),
                   .stream = rows_out(pass, call.residual),
                   .gain = rows_in(pass, call.gain),
                   .to = rows_out(pass, call.out),
                   .second_gain = rows_in(pass, call.second_gain),
                   .second_to = rows_out(pass, call.second_out),
                   .weights = pass.in(call.weights),
                   .eps = call.eps});
}

Decline layer_norm(Pass& pass, const LayerNormCall& call) {
  return run_norm(pass, call.out, -1, false,
                  {.x = rows_in(pass, call.x),
                   .gain = rows_in(pass, call.gain),
                   .bias = rows_in(pass, call.bias),
                   .to = rows_out(pass, call.out),
                   .eps = call.eps});
}

Decline weighted_sum(Pass& pass, const WeightedSumCall& call) {
  return run_norm(pass, call.out, call.y.extent(1), false,
                  {.x = terms_in(pass, call.y),
                   .addend = rows_in(pass, call.addend),
                   .stream = rows_out(pass, call.out),
                   .weights = pass.in(call.weights)});
}

}  // namespace ferry::vulkan
