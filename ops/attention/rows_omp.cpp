#include "offload/omp/wave.hpp"
#include "ops/attention/kernels.hpp"

namespace ferry {
namespace {

struct PortableWave {
  static constexpr int kWidth = wave::kWidth;
  static float across(float value, int lane, int step) { return wave::shuffle(value, lane ^ step); }
  static bool agreed(bool in_all_lanes) { return in_all_lanes; }
};

void run_job(const Launch& launch, const RowJob& job, const RowTokens& tokens) {
  const void *from = job.from, *gain = job.gain, *bias = job.bias;
  void* to = job.to;
  const Type from_type = job.from_type, to_type = job.to_type;
  const Index from_token = job.from_token, from_head = job.from_head, to_token = job.to_token, to_head = job.to_head;
  const int heads = job.heads, width = job.width, normed = job.normed, first_turned = job.first_turned;
  const int pairs = job.pairs, cache_page = job.page_size, ratio = tokens.ratio;
  const float eps = job.eps, magnitude = tokens.magnitude, *frequencies = tokens.frequencies;
  const Pairing pairing = job.pairing;
  const bool hadamard = job.hadamard;
  const CacheKind kind = job.kind;
  const Index count = tokens.count, waves = job.waves_a_token(count);
  std::int32_t* visible = tokens.visible;
  FERRY_UNPACK_PAGING(tokens.paging);
  const Grid grid = launch.grid(count * waves);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk)                                                         \
    is_device_ptr(from, gain, bias, to, frequencies, visible, table, lengths, starts) FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    const RowJob same{from, from_type, from_token, from_head,    heads,   width,     normed,
                      gain, bias,      eps,        first_turned, pairs,   pairing,   hadamard,
                      to,   to_type,   kind,       to_token,     to_head, cache_page};
    RowBlock<PortableWave>::run(same, {count, FERRY_REPACK_PAGING, visible, frequencies, magnitude, ratio},
                                wave::item(id) / waves, int(wave::item(id) % waves), wave::lane(id));
  }
}

}  // namespace

void write_rows_omp(const Launch& launch, const RowsCall& call) {
  for (const RowJob& job : call.jobs)
    if (job.heads > 0 && !write_rows_on_host(launch, job, call.tokens)) run_job(launch, job, call.tokens);
}

}  // namespace ferry
