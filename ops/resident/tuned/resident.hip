// clang-format off
#include "offload/arch/fresh_index.hpp"
#include "ops/resident/tuned/direct_feed.hpp"
#include "ops/resident/tuned/steps.hpp"
// clang-format on

namespace ferry {
namespace resident {
namespace {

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
