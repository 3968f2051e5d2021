#include "offload/omp/team.hpp"
#include "ops/common/turn.hpp"
#include "ops/pooled/jobs.hpp"

namespace ferry {
namespace pooled {
namespace {

template <class Job>
struct JobKernel {
  using Arguments = Job;
  static FERRY_INLINE void run(const Job& job, Index id) {
    const Index token = wave::item(id) / job.waves;
    job.template run<wave::kWidth>(int(token), int(wave::item(id) - token * job.waves), wave::lane(id));
  }
};

// A wave has a head.
template <>
struct JobKernel<Heads> {
  using Arguments = Heads;
  static FERRY_INLINE void run(const Heads& a, Index id) {
    const Index row = wave::item(id), token = row / a.heads, head = row - token * a.heads;
    const int lane = wave::lane(id), plain = a.width - a.rotary;
    const auto value = [&](int column) FERRY_INLINED {
      return read_activation(a.type, a.from, token * a.from_token + head * a.from_head + column);
    };
    float squares = 0;
    for (int column = lane; column < a.width && !a.lse; column += wave::kWidth)
      squares += value(column) * value(column);
    squares = wave::sum(squares, lane);
    // Squares that overflow give NaN, and not zeros.
    const float factor = a.lse ? a.beside_sink(a.lse[row], a.sinks[head])
                               : 1 / std::sqrt(squares / float(a.width) + a.eps) + 0 * squares;
    for (int column = lane; column < a.padded; column += wave::kWidth)
      if (column < plain || column >= a.width)
        write_activation(a.type, a.to, row * a.padded + column, column < plain ? value(column) * factor : 0);
    const std::int32_t position = a.position(int(token));
    for (int pair = lane; 2 * pair < a.rotary; pair += wave::kWidth) {
      const Turn turn{position, a.frequencies[pair], a.magnitude, Pairing::interleaved, a.rotary / 2, pair};
      turn.write(a.type, a.to, row * a.padded + plain, value(plain + 2 * pair) * factor,
                 value(plain + 2 * pair + 1) * factor);
    }
  }
};

}  // namespace
}  // namespace pooled

void pooled_omp(const Launch& launch, const PooledCall& call) {
  const auto run = [&]<class Job>(const Job& job) {
    const Index items = Index{job.tokens} * job.waves;
    team::launch_waves<pooled::JobKernel<Job>>(alone_if_short(launch, 2048 * items), items, job);
  };
  std::visit(run, call.job);
}

}  // namespace ferry
