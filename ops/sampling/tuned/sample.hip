#include "offload/hip/pass.hpp"
#include "ops/sampling/tuned/sampler.hpp"

namespace ferry::tuned {
namespace {

using namespace drawing;

constexpr int kThreads = 512, kResident = 3;

__global__ __launch_bounds__(kThreads) void draw_pass(Draw p) { Sampler<kThreads>::run(p, blockIdx.x, OwnKernel{}); }

__global__ __launch_bounds__(kWaveWidth) void advance_rows(AdvanceCall p) {
  begin_kernel();
  for (int row = int(threadIdx.x); row < p.rows; row += int(blockDim.x)) p.advance(row);
}

}  // namespace

Decline sample(Pass& pass, const SampleCall& call) {
  if (call.logits.extent(0) >= 1 << 26) return "there must be under 2^26 rows";
  for_each_pass(call, Index{kResident} * pass.compute_units, pass.carver, [&](const Draw& p, Index items) {
    pass.launch("sample", draw_pass, {items, kThreads, sizeof(Sampler<kThreads>::Shared)}, p);
  });
  return nullptr;
}

Decline advance(Pass& pass, const AdvanceCall& call) {
  return pass.launch("advance", advance_rows, {1, kWaveWidth, 0}, call);
}

}  // namespace ferry::tuned
