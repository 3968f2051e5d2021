// What the tuned norm is given: a NormCall in bf16, counted in runs of 8 entries.
#pragma once

#include "offload/numbers.hpp"
#include "ops/norm/kernels.hpp"

namespace ferry::tuned {

struct NormRows {
  const void *x, *addend, *gain, *second_gain;
  const float* weights;
  const std::int32_t* ids;
  void *residual, *out, *second_out;
  Index x_stride, addend_stride, residual_stride, out_stride, second_stride;
  int runs, k, table_rows;
  bool wide_residual;
  float eps;
};

inline NormRows describe_norm(const NormCall& call) {
  return {.x = call.x.data(),
          .addend = call.addend.data(),
          .gain = call.gain.data(),
          .second_gain = call.second_gain.data(),
          .weights = static_cast<const float*>(call.weights.data()),
          .ids = static_cast<const std::int32_t*>(call.ids.data()),
          .residual = call.residual.data(),
          .out = call.out.data(),
          .second_out = call.second_out.data(),
          .x_stride = call.x.stride(0) / 8,
          .addend_stride = call.addend.stride(0) / 8,
          .residual_stride = call.residual.stride(0) * size_of(call.residual.type()) / 16,
          .out_stride = call.out.stride(0) / 8,
          .second_stride = call.second_out.stride(0) / 8,
          .runs = int(call.x.extent(call.x.rank() - 1) / 8),
          .k = call.weights ? int(call.weights.extent(1)) : 1,
          .table_rows = int(lesser<Index>(call.x.extent(0), INT32_MAX)),
          .wide_residual = call.residual.type() == Type::f32,
          .eps = call.eps};
}

/// Its look-up in a table of GGUF's blocks, without a norm.
struct BlockRows {
  const std::byte* table;
  const std::int32_t* ids;
  bf16* out;
  Index row_bytes, out_stride;
  std::uint32_t rows;
  int runs;  // of 16 entries
  Type type;
};

inline BlockRows describe_blocks(const NormCall& call) {
  return {static_cast<const std::byte*>(call.x.data()),
          static_cast<const std::int32_t*>(call.ids.data()),
          static_cast<bf16*>(call.residual.data()),
          call.x.stride(0),
          call.residual.stride(0),
          std::uint32_t(lesser<Index>(call.x.extent(0), INT32_MAX)),
          int(call.residual.extent(1) / 16),
          call.x.type()};
}

}  // namespace ferry::tuned
