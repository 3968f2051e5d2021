#include "offload/queueing.hpp"

#include "offload/call.hpp"
#include "offload/context_state.hpp"
#include "offload/replaced.hpp"

namespace ferry {

void queue_together(Context& ctx, const std::function<void()>& calls) {
  Context::State& state = Call::state_of(ctx, "queue");
  const bool waits = !state.queued && !state.options.stream;
  const Replaced queued{state.queued, true};
  try {
    calls();
  } catch (...) {
    if (waits) ctx.synchronize();
    throw;
  }
  if (waits) ctx.synchronize();
}

void start_queued(Context& ctx) { Call::state_of(ctx, "queue").backend->start(); }

bool Graph::available(Context& ctx) {
  const Context::State& state = Call::state_of(ctx, "graph");
  return (state.has_tuned || state.backend->queues_portable()) && state.backend->has_graphs();
}

Graph::Graph(Context& ctx, const std::function<void()>& calls) : ctx_(ctx) {
  Context::State& state = Call::state_of(ctx, "graph");
  const BackendScope scope{*state.backend};
  replay_ = state.backend->capture([&](void* stream) {
    const Replaced<std::optional<void*>> capturing{state.options.stream, stream};
    calls();
  });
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
