#include "ops/attention/tuned/narrow.hpp"

namespace ferry::tuned::attention {
namespace {

// The bound leaves registers for the merge, which starts beside it.
template <class Format>
__global__ __launch_bounds__(kThreads * 3 / 2, 1) void mla_narrow(Attend p) {
  Narrow<Format>::run(p, blockIdx.x, OwnKernel{});
}

}  // namespace

void launch_narrow_loop(Pass& pass, const Attend& p, bool fp8) {
  pass.launch("mla", fp8 ? mla_narrow<Fp8Rows> : mla_narrow<Bf16Rows>,
              {Index{p.tokens} * p.workers * p.row_blocks, kThreads, sizeof(NarrowShared)}, p);
}

}  // namespace ferry::tuned::attention
