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

void launch(const Queue& queue, const SampleCall& call, std::byte* workspace) {
  Carver carver{workspace};
  for_each_pass(call, Index{kResident} * queue.compute_units, carver, [&](const Draw& p, Index items) {
    hip::launch("sample", draw_pass, {items, kThreads, sizeof(Sampler<kThreads>::Shared), true}, queue.stream, p);
  });
}

void launch_advance(const Queue& queue, const AdvanceCall& call, std::byte*) {
  hip::launch("advance", advance_rows, {1, kWaveWidth, 0, true}, queue.stream, call);
}

}  // namespace

Offer<SampleCall> sample(const Queue& queue, const SampleCall& call) {
  if (call.logits.extent(0) >= 1 << 26) return {"there must be under 2^26 rows"};
  Carver counter;
  for_each_pass(call, Index{kResident} * queue.compute_units, counter, [](const Draw&, Index) {});
  return {nullptr, counter.bytes(), launch};
}

Offer<AdvanceCall> advance(const Queue&, const AdvanceCall&) { return {nullptr, 0, launch_advance}; }

}  // namespace ferry::tuned
