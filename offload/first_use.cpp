#include "offload/first_use.hpp"

#include "offload/call.hpp"
#include "offload/context_state.hpp"

namespace ferry {

// A context of its own leaves the caller's workspace, counts and stream as they are, even during a capture.
void Call::check(const FirstUse& use, bool fp8_activations) {
  const std::string variant = use.variant + (fp8_activations ? ", with x rounded to FP8," : "");
  std::string kernel = fmt::format("{} {}", op_, variant);
  if (state_.checked_kernels.contains(kernel)) return;
  try {
    const BackendScope scope{*state_.backend};
    const auto side = state_.backend->open_side_stream();
    const Activations activations = fp8_activations ? Activations::fp8 : Activations::wide;
    Context spare{state_.device, {.activations = activations, .stream = side->stream}};
    spare.state_->checks_first_use = false;
    spare.state_->serves_first_use = true;
    use.compare(spare);
  } catch (const Error& error) {
    fail(
        "{}: the tuned kernel for {} failed the check on its first use on {}: {}. To go on without it, call "
        "set_kernels(Kernels::portable), pass --kernels portable, or link ferry::omp. Please report this, as "
        "docs/{}.md describes",
        op_, variant, state_.info.architecture, error.what(), state_.device.is_vulkan() ? "vulkan" : "amd");
  }
  state_.checked_kernels.insert(std::move(kernel));
}

void internal::skip_first_use_checks(Context& ctx) { Call::state_of(ctx, "first use").checks_first_use = false; }

}  // namespace ferry
