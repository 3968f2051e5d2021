#include "offload/hip/pass.hpp"
#include "ops/pooled/tuned/head.hpp"
#include "ops/pooled/tuned/takes.hpp"

namespace ferry::tuned {
namespace {

using namespace tile;

constexpr int kThreads = 128, kWaves = kThreads / kWaveWidth;

template <class Job>
FERRY_DEVICE void run(const Job& job, int token, int item) {
  job.template run<kWaveWidth>(token, item, lane());
}

// A wave takes every so many heads.
FERRY_DEVICE void run(const pooled::Heads& p, int token, int item) {
  const HeadTurner turner{p, token};
#pragma unroll 1
  for (int head = item; head < p.heads; head += p.waves) {
    const Index row = Index{token} * p.heads + head;
    const bf16* from = static_cast<const bf16*>(p.from) + token * p.from_token + head * p.from_head;
    Dual fours[turner.kFours];
#pragma unroll
    for (int i = 0; i < turner.kFours; ++i) fours[i] = *reinterpret_cast<const Dual*>(from + turner.column(i));
    turner.write(p, fours, p.lse ? p.beside_sink(p.lse[row], p.sinks[head]) : turner.norm(p, fours),
                 [&](int column, const Dual& four) {
                   *reinterpret_cast<Dual*>(static_cast<bf16*>(p.to) + row * p.padded + column) = four;
                 });
  }
}

template <class Job>
__global__ __launch_bounds__(kThreads) void run_pooled_job(Job job) {
  const Word wave = blockIdx.x * kWaves + wave_index(), token = wave / Word(job.waves);
  begin_kernel();
  if (token < Word(job.tokens)) run(job, int(token), int(wave - token * job.waves));
}

struct Launcher {
  template <class Job>
  Decline launch(const Job& job) const {
    const Index waves = Index{job.tokens} * job.waves;
    if (waves > INT32_MAX) return "there are too many tokens";
    return pass.launch("attend_pooled", run_pooled_job<Job>, {ceil_div(waves, kWaves), kThreads}, job);
  }
  Decline operator()(const auto& job) const { return launch(job); }
  Decline operator()(pooled::Heads job) const {
    if (const Decline reason = objection_to_heads(job)) return reason;
    job.waves = int(clamp_index(256 * pass.compute_units / job.tokens, ceil_div(job.heads, 8), job.heads));
    return launch(job);
  }

  Pass& pass;
};

}  // namespace

Decline pooled_job(Pass& pass, const PooledCall& call) { return std::visit(Launcher{pass}, call.job); }

}  // namespace ferry::tuned
