#include <ferry/context.hpp>

#include <utility>

#include "offload/build_config.hpp"
#include "offload/context_state.hpp"
#include "offload/processors.hpp"
#include "offload/replaced.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

constexpr Index kFirstWorkspace = Index{32} << 20;

// Frees the workspace once the kernels that use it have finished.
void drop_workspace(Context::State& state, std::string_view op) {
  {
    const BackendScope scope{*state.backend};
    state.drain(op);
  }
  if (state.owns_workspace) state.release(state.workspace);
  state.workspace = nullptr;
  state.workspace_bytes = 0;
}

}  // namespace

std::string_view version() { return FERRY_VERSION; }

Context::State::State(Device device, const ContextOptions& options) : device(device), options(options) {
  if (device.is_vulkan() && (options.stream || options.vendor_blas))
    fail("Context: {} needs CUDA or HIP, and the device is {}", options.stream ? "a stream" : "vendor_blas",
         name_of(device));
  this->options.check_bounds |= device.is_vulkan();  // no other address means anything there
  if (options.vendor_blas && (!device.is_gpu() || FERRY_STANDIN)) fail("Context: vendor_blas needs a GPU");
  if (options.threads < 0) fail("Context: threads is {}; expected 0 or more", options.threads);
  internal::start_openmp();
  backend = device.is_vulkan() ? open_vulkan(device.number()) : open_backend(device, options.stream);
  if (options.vendor_blas) {
    blas.emplace(backend->info().architecture.starts_with("gfx"));
    if (!*blas) fail("Context: vendor_blas is set, but the dynamic linker does not find {}", blas->name());
    backend = open_backend(device, options.stream.value_or(nullptr));  // rocBLAS may have brought HIP in
  }
  if (options.spin_wait) backend->spin_while_waiting();
  info = backend->info();
  if (info.wave_width == 1 && options.threads > 0) info.compute_units = lesser(info.compute_units, options.threads);
  launch = {device.is_gpu(), device.number(), info.wave_width, info.compute_units, backend->fast_f64()};
  if (!launch.offload && !launch.has_teams()) launch.isa = host_isa();
  has_tuned = !backend->kernels.candidates.empty();
  checks_first_use = backend->untried();
}

Context::State::~State() {
  try {
    if (blas) {
      const BackendScope scope{*backend};
      blas.reset();
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a GPU that has failed has lost its handles anyway
  }
  if (owns_workspace) release(workspace);
  release(counters);
}

void Context::State::drain(std::string_view what) {
  const std::optional<void*> stream = queue();
  if (!stream) return;
  if (backend->capturing(*stream)) fail("{}: cannot run while the stream is being captured, as it waits for it", what);
  backend->wait(*stream);
}

Context::Context(Device device, const ContextOptions& options) : state_(std::make_shared<State>(device, options)) {
  set_kernels(options.kernels);
  reserve_workspace(kFirstWorkspace);
  if (!state_->has_tuned) return;
  const std::vector<std::int32_t> zeros(kCounters);
  state_->counters = static_cast<std::uint32_t*>(state_->allocate(kCounters * sizeof(std::uint32_t)));
  upload({zeros.data(), Type::i32, {kCounters}}, {state_->counters, Type::i32, {kCounters}});
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

Device Context::device() const { return state_->device; }
const DeviceInfo& Context::info() const { return state_->info; }

int Context::runtime_number() const { return state_->backend->runtime_number(); }

void Context::set_kernels(Kernels kernels) {
  if (kernels == Kernels::tuned && !state_->has_tuned)
    fail("tuned kernels were asked for, but {}", state_->backend->why_no_kernels);
  state_->options.kernels = kernels;
}

void Context::set_activations(Activations activations) { state_->options.activations = activations; }

bool Context::has_tuned_kernels() const { return state_->has_tuned; }

KernelUse Context::last_kernel() const {
  return state_->kernels.empty() ? KernelUse{} : state_->kernels[state_->last_kernel];
}

std::vector<KernelUse> Context::kernels_run() const { return state_->kernels; }

void Context::set_stream(std::optional<void*> stream) {
  if (stream == state_->options.stream) return;
  const std::optional<void*> old = state_->queue();
  if (!state_->device.is_gpu() || FERRY_STANDIN) fail("set_stream: a stream needs a GPU");
  if (state_->device.is_vulkan())
    fail("set_stream: a stream needs CUDA or HIP, and the device is {}", name_of(device()));
  Backend& backend = *state_->backend;
  backend.attach_runtime(stream);
  const BackendScope scope{backend};
  if (old && !(stream && backend.capturing(*stream)) && !backend.capturing(*old)) backend.wait(*old);
  state_->options.stream = stream;
}

void Context::set_queued(bool queued) {
  if (state_->queued && !queued && !state_->options.stream) synchronize();
  state_->queued = queued;
}

void Context::synchronize() {
  const BackendScope scope{*state_->backend};
  state_->drain("synchronize");
}

Index Context::workspace_for(const std::function<void()>& calls) {
  Index bytes = 0;
  const Replaced query{state_->workspace_query, &bytes};
  calls();
  return bytes;
}

Index Context::workspace_size() const { return state_->workspace_bytes; }

void Context::reserve_workspace(Index bytes) {
  if (bytes <= state_->workspace_bytes) return;
  if (!state_->owns_workspace)
    fail("reserve_workspace: {} are needed, but the workspace that was supplied has {}", describe_bytes(bytes),
         describe_bytes(state_->workspace_bytes));
  const auto take = [&](Index size) {
    state_->workspace = static_cast<std::byte*>(state_->allocate(size));
    state_->workspace_bytes = size;
  };
  const Index before = state_->workspace_bytes;
  drop_workspace(*state_, "reserve_workspace");
  try {
    take(bytes);
  } catch (const OutOfMemory&) {
    take(before);
    throw;
  }
}

void Context::use_workspace(View memory) {
  if (!memory.contiguous() || std::uintptr_t(memory.data()) % 16 != 0)
    fail("use_workspace: memory must be contiguous and aligned to 16 bytes");
  state_->check_address("use_workspace", "memory", memory);
  drop_workspace(*state_, "use_workspace");
  state_->workspace = static_cast<std::byte*>(memory.data());
  state_->workspace_bytes = memory.bytes();
  state_->owns_workspace = false;
}

}  // namespace ferry
