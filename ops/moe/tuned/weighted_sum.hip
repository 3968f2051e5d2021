// The experts' weighted sum as a kernel on the stream, so that a whole expert layer can be captured in a graph.
#include "offload/alignment.hpp"
#include "offload/arch/tile.hpp"
#include "offload/hip/pass.hpp"
#include "ops/moe/kernels.hpp"

namespace ferry::tuned {
namespace {

using namespace tile;

constexpr int kThreads = 128, kBatch = 9;  // experts whose loads are in flight together

struct Sum {
  const void *y, *addend;
  const float* weights;
  void* out;
  Type type, out_type;
  Index k, hidden, addend_stride, out_stride;
  unsigned blocks_a_token;
};

// One thread a column.
__global__ __launch_bounds__(kThreads) void sum_columns(Sum p) {
  begin_kernel();
  const Index token = blockIdx.x / p.blocks_a_token;
  const Index column = Index{blockIdx.x % p.blocks_a_token} * kThreads + threadIdx.x;
  if (column >= p.hidden) return;
  float sum = 0;
#pragma unroll 8
  for (Index j = token * p.k; j < (token + 1) * p.k; ++j)
    sum += read_activation(p.type, p.y, j * p.hidden + column) * p.weights[j];
  if (p.addend) sum += read_activation(p.out_type, p.addend, token * p.addend_stride + column);
  write_activation(p.out_type, p.out, token * p.out_stride + column, sum);
}

// One thread for 8 columns of bf16.
__global__ __launch_bounds__(kThreads) void sum_quads(Sum p) {
  begin_kernel();
  const Index token = blockIdx.x / p.blocks_a_token, end = (token + 1) * p.k;
  const Index column = 8 * (Index{blockIdx.x % p.blocks_a_token} * kThreads + threadIdx.x);
  if (column >= p.hidden) return;
  float sums[8] = {};
  const auto add = [&](const Quad& values, float weight) {
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i] += from_bf16(std::uint16_t(values.word[i / 2] >> i % 2 * 16)) * weight;
  };
  for (Index first = token * p.k; first < end; first += kBatch) {
    Quad values[kBatch];
    float weights[kBatch];
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      values[j] = load_quad(static_cast<const bf16*>(p.y) + lesser(first + j, end - 1) * p.hidden + column);
      weights[j] = p.weights[lesser(first + j, end - 1)];
    }
#pragma unroll
    for (int j = 0; j < kBatch; ++j) add(first + j < end ? values[j] : Quad{}, first + j < end ? weights[j] : 0);
  }
  if (p.addend) add(load_quad(static_cast<const bf16*>(p.addend) + token * p.addend_stride + column), 1);
  *reinterpret_cast<Quad*>(static_cast<bf16*>(p.out) + token * p.out_stride +
                           column) = {{pack_bf16(sums[0], sums[1]), pack_bf16(sums[2], sums[3]),
                                       pack_bf16(sums[4], sums[5]), pack_bf16(sums[6], sums[7])}};
}

}  // namespace

Decline weighted_sum(Pass& pass, const WeightedSumCall& call) {
  const Index hidden = call.y.extent(2);
  const bool quads = call.y.type() == Type::bf16 && call.out.type() == Type::bf16 && hidden % 8 == 0 &&
                     rows_aligned(call.y, call.addend, call.out);
  const Index blocks = ceil_div(hidden, quads ? 8 * kThreads : kThreads);
  return pass.launch("weighted_sum", quads ? sum_quads : sum_columns,
                     {.blocks = call.y.extent(0) * blocks, .threads = kThreads},
                     Sum{call.y.data(), call.addend.data(), static_cast<const float*>(call.weights.data()),
                         call.out.data(), call.y.type(), call.out.type(), call.y.extent(1), hidden,
                         call.addend.stride(0), call.out.stride(0), unsigned(blocks)});
}

}  // namespace ferry::tuned
