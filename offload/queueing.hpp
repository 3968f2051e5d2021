// Running many operators without waiting for each, on a context that may have no stream.
#pragma once

#include <ferry/context.hpp>

#include <functional>
#include <memory>

#include "offload/backend.hpp"

namespace ferry {

/// As under `Context::set_queued`. If the context has no queue of its own, they are complete on return.
void queue_together(Context& ctx, const std::function<void()>& calls);

/// Lets the queued ones begin, so that they run while the host turns to another device.
void start_queued(Context& ctx);

/// The kernels of some calls, captured once. The context's workspace must stay where it is.
class Graph {
 public:
  static bool available(Context& ctx);
  Graph(Context& ctx, const std::function<void()>& calls);
  /// Queued as by `queue_together`.
  void replay(Index times);

 private:
  Context& ctx_;
  std::unique_ptr<Replay> replay_;
};

/// Sets a word of the device's memory to 1 while kernels run. Any thread may call it.
void signal(Context& ctx, std::uint32_t* word);

}  // namespace ferry
