// All of a call's row jobs in one launch.
#include "ops/attention/kernels.hpp"
#include "ops/attention/tuned/row_wave.hpp"

namespace ferry::tuned {
namespace {

constexpr int kThreads = 64, kWaves = kThreads / tile::kWaveWidth;

struct Rows {
  RowsCall call;
  int ends[RowsCall::kJobs];  // of each job's waves, among those of a token
};

__global__ __launch_bounds__(kThreads) void write_row_blocks(Rows p) {
  const Word wave = blockIdx.x * kWaves + tile::wave_index(), each = p.ends[RowsCall::kJobs - 1];
  const int item = int(wave % each);
  int job = 0, first = 0;
#pragma unroll
  for (int j = 0; j + 1 < RowsCall::kJobs; ++j)
    if (item >= p.ends[j]) job = j + 1, first = p.ends[j];
  tile::begin_kernel();
  if (wave / each < p.call.tokens.count)
    RowBlock<TunedWave>::run(tile::reread(p).call.jobs[job], p.call.tokens, wave / each, item - first, tile::lane());
}

Index waves_of(const RowsCall& call, Rows& p) {
  Index waves = 0;
  for (int j = 0; j < RowsCall::kJobs; ++j) p.ends[j] = int(waves += call.jobs[j].waves_a_token(call.tokens.count));
  return waves * call.tokens.count;
}

void launch(const Queue& queue, const RowsCall& call, std::byte*) {
  Rows p{call};
  const Index blocks = ceil_div(waves_of(call, p), kWaves);
  hip::launch("write_rows", write_row_blocks, {blocks, kThreads, 0, true}, queue.stream, p);
}

}  // namespace

Offer<RowsCall> write_rows(const Queue&, const RowsCall& call) {
  if (Rows p{}; waves_of(call, p) > INT32_MAX) return {"the rows must have under 2^31 blocks of 128 entries"};
  return {nullptr, 0, launch};
}

}  // namespace ferry::tuned
