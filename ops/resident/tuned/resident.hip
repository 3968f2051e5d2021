// clang-format off
#include "offload/arch/fresh_index.hpp"
#include "ops/resident/tuned/direct_feed.hpp"
#include "ops/resident/tuned/steps.hpp"
// clang-format on

namespace ferry {
namespace resident {
namespace {

// The next stage is copied while this one runs. Stages and items have one loop, since LLVM would work out all that a
// stage's items share ahead of an inner one, and spill it.
FERRY_DEVICE void run_step(Visit& turn, Feed& feed) {
  constexpr int kCopier = kWaves / 2;
  const auto p = [&]() -> const ResidentCall& { return reread(turn.call); };
  const bool copies = kCopiesStages && wave_index() == kCopier;
  turn.index = own_stage(p(), 0);
  if (copies) keep_stage(turn.copy, fetch_stage(p(), turn.index));
  barrier();
#pragma unroll 1
  for (Word done = 0; p().count > turn.index;) {
    const Quad ahead = copies ? fetch_stage(p(), own_stage(p(), turn.index + 1)) : Quad{};
    if (uniform(int(done)) == 0) begin_stage(turn);
    run_first_item(turn, Kind(uniform(int(turn.stage().kind))), duty_in(turn.stage(), turn.index, uniform(int(done))),
                   feed);
    const Stage& stage = turn.stage();
    done = in_lanes(done + 1);
    if (uniform(first_item(stage) + done * stride_of(stage) < Word(stage.items))) {
      barrier();
    } else {
      turn.copy ^= 1;
      if (copies) keep_stage(turn.copy, ahead);
      publish({flag_of(p(), turn.index), ~0U, ~0U}, 0, turn.stopped ? 0 : uniform(int(done)), kCopier * kWaveWidth);
      turn.stamp(&Stamps::end);
      turn.index = own_stage(p(), turn.index + 1), done = 0;
    }
    turn.index = agreed(turn.index);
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
