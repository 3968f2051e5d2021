// The resident kernel with four more waves as producers.
#define FERRY_WORKING_THREADS 256
// clang-format off
#include "offload/arch/fresh_index.hpp"
#include "ops/resident/hopper/ring_feed.hpp"
#include "ops/resident/tuned/steps.hpp"
// clang-format on

namespace ferry {
namespace resident {
namespace {

static_assert(kThreads == FERRY_WORKING_THREADS);

FERRY_DEVICE void copy_weights(const ResidentCall& p) {
  Feed::Copier copier{shared().feed, agreed(wave_index()) - kWaves};
  Word epoch = 1;
  do {
#pragma unroll 1
    for (int index = own_stage(p, 0); index < p.count; index = own_stage(p, index + 1)) {
      const Stage& stage = p.stages[index];
      const Product product = stage.as<Product>();
      const Word items = agreed(stage.items), first = agreed(first_item(stage.first_worker));
      const Need chooser = lane() == 0 ? stage.needs[0] : Need{};
      if (agreed(stage.kind != Kind::product)) continue;
      if (agreed(product.ids != nullptr)) {
        for (Word polls = p.patience; polls > 0 && look(p, chooser, epoch) == kTimedOut; --polls) pause();
        acquire();
      }
#pragma unroll 1
      for (Word item = first; item < items; item += workers()) copier.copy(product, item);
    }
  } while (goes_on(p, epoch++, false));
  hopper::finish_copies();
}

__global__ __launch_bounds__(kAllThreads, 1) void resident_steps(ResidentCall p) {
  if (!takes_part(p)) return;
  if (agreed(wave_index()) >= kWaves) {
    hopper::shrink_registers<88>();
    return copy_weights(p);
  }
  hopper::grow_registers<208>();
  run_steps(p);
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
