#include "offload/alignment.hpp"
#include "offload/hip/pass.hpp"
#include "ops/norm/tuned/blocks.hpp"
#include "ops/norm/tuned/row.hpp"

namespace ferry::tuned {
namespace {

constexpr int kManyRuns = 3, kMostThreads = 1024;

template <int kRuns, bool kPlain>
__global__ __launch_bounds__(kMostThreads) void norm_rows(NormRows p) {
  NormRow<kRuns, kPlain>::run(p, blockIdx.x, int(blockDim.x), tile::OwnKernel{});
}

constexpr int kBlockThreads = 256;

__global__ __launch_bounds__(kBlockThreads) void look_up_rows(BlockRows p) {
  tile::begin_kernel();
  look_up_blocks(p, blockIdx.x, kBlockThreads);
}

}  // namespace

Decline norm(Pass& pass, const NormCall& call) {
  if (is_gguf(call.x.type())) {
    if (call.gain || call.residual.type() != Type::bf16 || !rows_aligned(call.residual) || call.x.extent(1) >= 1 << 30)
      return "GGUF's rows must go to bf16 on 16-byte boundaries, with no norm";
    return pass.launch("embed", look_up_rows, {call.ids.size(), kBlockThreads}, describe_blocks(call));
  }
  const Index hidden = call.x.extent(call.x.rank() - 1);
  if (call.x.type() != Type::bf16 || (call.ids && call.residual.type() != Type::bf16)) return "the rows must be bf16";
  if (hidden % 8 != 0 || hidden > 8 * kManyRuns * kMostThreads) return "a row must be a multiple of 8, up to 24576";
  if (!rows_aligned(call.x, call.addend, call.residual, call.gain, call.out, call.second_gain, call.second_out))
    return "all rows must start on 16-byte boundaries";
  if (call.weights && (call.weights.extent(1) < 1 || call.weights.extent(1) > INT32_MAX))
    return "a token must have 1 to 2^31 - 1 experts";
  const NormRows p = describe_norm(call);
  const Index tokens = p.runs == 0 ? 0 : (call.out ? call.out : call.residual).extent(0);
  const bool plain = !p.weights && !p.ids && !p.second_gain && !(p.residual && p.wide_residual);
  // Many look-ups need more loads in flight than one a thread.
  const bool is_long = p.runs > kMostThreads || (p.ids && tokens > pass.compute_units);
  const auto threads = int(round_up(is_long ? ceil_div(p.runs, kManyRuns) : p.runs, 64));
  return pass.launch("norm",
                     is_long ? norm_rows<kManyRuns, false>
                     : plain ? norm_rows<1, true>
                             : norm_rows<1, false>,
                     {tokens, threads, sizeof(NormRow<1>::Shared)}, p);
}

}  // namespace ferry::tuned
