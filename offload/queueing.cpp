#include "offload/queueing.hpp"

#include <utility>

#include "offload/call.hpp"
#include "offload/context_state.hpp"

namespace ferry {
namespace {

void with_stream(Context::State& state, void* stream, const std::function<void()>& calls) {
  const std::optional<void*> own = std::exchange(state.options.stream, stream);
  try {
    calls();
  } catch (...) {
    state.options.stream = own;
    throw;
  }
  state.options.stream = own;
}

}  // namespace

// Without a stream, tuned kernels go on the default one in any case.
void queue_together(Context& ctx, const std::function<void()>& calls) {
  Context::State& state = Call::state_of(ctx, "queue");
  if (state.options.stream || !state.has_tuned) return calls();
  with_stream(state, nullptr, [&] {
    try {
      calls();
    } catch (...) {
      ctx.synchronize();
      throw;
    }
    ctx.synchronize();
  });
}

bool Graph::available(Context& ctx) {
  const Context::State& state = Call::state_of(ctx, "graph");
  return state.has_tuned && state.backend->has_graphs();
}

Graph::Graph(Context& ctx, const std::function<void()>& calls) : ctx_(ctx) {
  Context::State& state = Call::state_of(ctx, "graph");
  const BackendScope scope{*state.backend};
  replay_ = state.backend->capture([&](void* stream) { with_stream(state, stream, calls); });
}

void Graph::replay(Index times) {
  Context::State& state = Call::state_of(ctx_, "graph");
  queue_together(ctx_, [&] {
    const BackendScope scope{*state.backend};
    const Range range{state.ranges, "graph"};
    for (Index i = 0; i < times; ++i) replay_->launch(state.options.stream.value_or(nullptr));
  });
}

void signal(Context& ctx, std::uint32_t* word) {
  const Context::State& state = Call::state_of(ctx, "signal");
  if (!state.backend->signal(word)) fail("copying a request to GPU {} failed", state.device.number());
}

}  // namespace ferry
