// The kernel that merges results over disjoint sets of keys.
#include "offload/alignment.hpp"
#include "offload/hip/pass.hpp"
#include "ops/attention/tuned/merger.hpp"

namespace ferry::tuned {
namespace {

using namespace attention;

constexpr int kMergeThreads = kMergeWaves * kWaveWidth, kResident = kTarget.merge_workgroups;

// The workers that took over a unit share its merging, so each has about as much to read.
__global__ __launch_bounds__(kMergeThreads, kResident) void mla_merge(Merge p) {
  const int job = int(blockIdx.x / Word(p.blocks_a_job)), own = int(blockIdx.x) - job * p.blocks_a_job;
  begin_kernel();
  Split split = p.splits ? p.splits[job] : Split{job, p.heads, 0, p.count};
  split = {split.token, agreed(split.rows), agreed(split.worker), agreed(split.pieces)};
  if (p.splits && split.pieces == 0) return;
  const int sharers = p.splits ? split.pieces - 1 : 1, block = own * sharers + (p.splits ? job - split.worker - 1 : 0);
  if (kWaveWidth < 64 && split.pieces <= kMergeLoads / 2) {
    merge_rows<64 / kWaveWidth>(p, split, block, p.blocks_a_job * sharers);
  } else {
    merge_rows<1>(p, split, block, p.blocks_a_job * sharers);
  }
}

}  // namespace

// About as many workgroups as are resident at once.
void attention::launch_merge(Pass& pass, Merge p, Index jobs) {
  const Index most = p.splits ? kResident : p.count > 2 * kMergeLoads ? p.heads : 16;
  p.blocks_a_job =
      int(clamp_index(kResident * pass.compute_units / greater<Index>(jobs, 1), 1, greater<Index>(most, 1)));
  pass.launch("mla_merge", mla_merge, {jobs * p.blocks_a_job, kMergeThreads, sizeof(Meeting)}, p);
}

Decline merge_attention(Pass& pass, const MergeCall& call) {
  if (call.parts.type() != Type::bf16 || call.out.type() != Type::bf16) return "parts and out must be bf16";
  if (call.out.extent(2) % 8 != 0) return "the rank must be a multiple of 8";
  if (!rows_aligned(call.parts, call.out)) return "parts and out must start on 16-byte boundaries";
  if (call.out.extent(1) * call.out.extent(2) >= 1 << 30 || call.parts.extent(0) >= 1 << 30)
    return "a token's results, and the parts, must number under 2^30";
  const Index tokens = call.out.extent(0), heads = call.out.extent(1);
  launch_merge(pass,
               {.parts = static_cast<const bf16*>(call.parts.data()),
                .part_lse = static_cast<const float*>(call.part_lse.data()),
                .results = {static_cast<bf16*>(call.out.data()), static_cast<float*>(call.lse.data())},
                .part_rows = tokens * heads,
                .heads = int(heads),
                .rank = int(call.out.extent(2)),
                .count = int(call.parts.extent(0))},
               tokens);
  return nullptr;
}

}  // namespace ferry::tuned
