// clang-format off
#include "offload/arch/fresh_index.hpp"
#include "ops/resident/tuned/direct_feed.hpp"
#include "ops/resident/tuned/steps.hpp"
// clang-format on

namespace ferry {
namespace resident {
namespace {

// The next stage is copied while this one runs.
FERRY_DEVICE void run_step(Visit& turn, Feed& feed) {
  constexpr int kCopier = kWaves / 2;
  const auto p = [&]() -> const ResidentCall& { return reread(turn.call); };
  const bool copies = kCopiesStages && wave_index() == kCopier;
  int index = own_stage(p(), 0);
  if (copies) keep_stage(turn.copy, fetch_stage(p(), index));
  barrier();
#pragma unroll 1
  while (index < p().count) {
    const int next = own_stage(p(), index + 1);
    const Quad ahead = copies ? fetch_stage(p(), next) : Quad{};
    turn.index = index;
    const Duty duty = duty_in(turn.stage(), index);
    const Word items = count_items(turn.stage(), duty);
    run_items(turn, duty, feed);
    turn.copy ^= 1;
    if (copies) keep_stage(turn.copy, ahead);
    publish({flag_of(p(), index), ~0U, ~0U}, 0, turn.stopped ? 0 : items, kCopier * kWaveWidth);
    turn.stamp(&Stamps::end);
    index = next;
  }
}

__global__ __launch_bounds__(kAllThreads, 1) void resident_steps(ResidentCall p) {
  if (takes_part(p)) run_steps(p);
}

}  // namespace
}  // namespace resident

namespace tuned {
Decline resident_steps(Pass& pass, const ResidentCall& call) {
  using namespace resident;
  if (pass.launches)
    hip::launch("resident", resident::resident_steps, {call.workgroups, kAllThreads, sizeof(Shared)}, pass.stream,
                call);
  return nullptr;
}
}  // namespace tuned

}  // namespace ferry
