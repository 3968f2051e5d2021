// All of a call's row jobs in one launch; but a prompt's queries that only turn have a kernel of their own.
#include <algorithm>

#include "offload/arch/eight.hpp"
#include "offload/hip/pass.hpp"
#include "ops/attention/kernels.hpp"
#include "ops/attention/tuned/row_wave.hpp"
#include "ops/attention/tuned/short_row.hpp"

namespace ferry::tuned {
namespace {

constexpr int kThreads = 64, kWaves = kThreads / tile::kWaveWidth;

struct Rows {
  RowsCall call;
  int ends[RowsCall::kJobs];  // of each job's waves, among those of a token
};

// What a wave does.
struct Task {
  FERRY_DEVICE explicit Task(const Rows& p) {
    const Word wave = blockIdx.x * kWaves + tile::wave_index(), each = p.ends[RowsCall::kJobs - 1];
    const int place = item = int(wave % each);
    token = int(wave / each);
#pragma unroll
    for (int j = 0; j + 1 < RowsCall::kJobs; ++j)
      if (place >= p.ends[j]) job = j + 1, item = place - p.ends[j];
  }
  int token, job = 0, item;
};

__global__ __launch_bounds__(kThreads) void write_row_blocks(Rows p) {
  const Task task{p};
  tile::begin_kernel();
  if (task.token < p.call.tokens.count)
    RowBlock<TunedWave>::run(tile::reread(p).call.jobs[task.job], p.call.tokens, task.token, task.item, tile::lane());
}

__global__ __launch_bounds__(kThreads) void write_short_rows(Rows p) {
  const Task task{p};
  tile::begin_kernel();
  if (task.token >= p.call.tokens.count) return;
  const RowJob& job = tile::reread(p).call.jobs[task.job];
  ShortRow row{job, task.item, task.token};
  Dual fours[row.kFours];
#pragma unroll
  for (int i = 0; i < row.kFours; ++i)
    fours[i] = *reinterpret_cast<const Dual*>(static_cast<const bf16*>(job.from) +
                                              row.from(job, lesser(i, row.fours(job) - 1)));
  row.prepare(job, p.call.tokens);
  row.finish(job, p.call.tokens, fours);
}

struct Queries {
  RowJob job;
  RowTokens tokens;
};

bool only_turns_quads(const RowJob& job) {
  const auto places = std::uintptr_t(job.from) | std::uintptr_t(job.to) |
                      2 * (job.from_token | job.from_head | job.to_token | job.to_head | job.width);
  return job.heads > 0 && job.page_size == 0 && job.normed == 0 && !job.hadamard && job.first_turned == 0 &&
         job.pairing == Pairing::interleaved && job.from_type == Type::bf16 && job.to_type == Type::bf16 &&
         places % 16 == 0 && job.width > 0 && 8 * kThreads % job.width == 0;
}

// A workgroup takes a token. A thread keeps to the same four pairs, in every so many heads.
__global__ __launch_bounds__(kThreads) void turn_queries(Queries p) {
  using namespace tile;
  constexpr int kBatch = 4;
  const RowJob& job = p.job;
  const Word quads = job.width / 8, column = threadIdx.x % quads * 8, step = kThreads / quads;
  begin_kernel();
  const auto position = std::int32_t(greater<Index>(p.tokens.paging.keys(blockIdx.x).count - 1, 0));
  float cosines[4] = {}, sines[4] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int pair = int(column / 2) + i;
    if (pair >= job.pairs) continue;
    const Turn turn{position, p.tokens.frequencies[pair], p.tokens.magnitude, job.pairing, job.pairs, pair};
    cosines[i] = turn.cosine, sines[i] = turn.sine;
  }
  const bf16* from = static_cast<const bf16*>(job.from) + blockIdx.x * job.from_token + column;
  bf16* to = static_cast<bf16*>(job.to) + blockIdx.x * job.to_token + column;
#pragma unroll 1
  for (Word first = threadIdx.x / quads; first < Word(job.heads); first += kBatch * step) {
    Quad loaded[kBatch];
#pragma unroll
    for (int h = 0; h < kBatch; ++h)
      loaded[h] = load_quad(from + lesser<Word>(first + h * step, job.heads - 1) * job.from_head);
#pragma unroll
    for (int h = 0; h < kBatch; ++h) {
      const Eight x = Eight::of(loaded[h]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float a = x.value[2 * i], b = x.value[2 * i + 1];
        if (int(column / 2) + i < job.pairs)
          loaded[h].word[i] = pack_bf16(a * cosines[i] - b * sines[i], b * cosines[i] + a * sines[i]);
      }
      if (first + h * step < Word(job.heads))
        *reinterpret_cast<Quad*>(to + (first + h * step) * job.to_head) = loaded[h];
    }
  }
}

Index waves_of(const RowsCall& call, Rows& p, bool as_short = false) {
  Index waves = 0;
  for (int j = 0; j < RowsCall::kJobs; ++j)
    p.ends[j] = int(waves += as_short ? short_waves(call.jobs[j]) : call.jobs[j].waves_a_token(call.tokens.count));
  return waves * call.tokens.count;
}

}  // namespace

Decline write_rows(Pass& pass, const RowsCall& call) {
  if (Rows p{}; waves_of(call, p) > INT32_MAX) return "the rows must have under 2^31 blocks of 128 entries";
  Rows p{call};
  const Index tokens = call.tokens.count;
  if (RowJob::heads_a_wave(tokens) == 1 &&
      std::ranges::all_of(call.jobs, [&](const RowJob& job) { return job.heads == 0 || is_short(job, tokens); })) {
    const Index blocks = ceil_div(waves_of(call, p, true), kWaves);
    return pass.launch("write_rows", write_short_rows, {blocks, kThreads, 0}, p);
  }
  for (RowJob& job : p.call.jobs) {
    if (RowJob::heads_a_wave(call.tokens.count) == 1 || !only_turns_quads(job)) continue;
    pass.launch("write_rows", turn_queries, {call.tokens.count, kThreads, 0}, Queries{job, call.tokens});
    job.heads = 0;
  }
  const Index blocks = ceil_div(waves_of(p.call, p), kWaves);
  return pass.launch("write_rows", write_row_blocks, {blocks, kThreads, 0}, p);
}

}  // namespace ferry::tuned
