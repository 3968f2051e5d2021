// What timing tuned kernels takes from the vendor's runtime.
#pragma once

#include <ferry/device.hpp>
#include <ferry/view.hpp>

#include <functional>
#include <memory>

namespace ferry::bench {

class Native {
 public:
  virtual ~Native() = default;
  virtual void* stream() const = 0;

  /// Captures what `calls` queues on the stream. Each call of the result replays that graph and gives its time in
  /// seconds, by device events.
  virtual std::function<double()> capture(const std::function<void()>& calls) = 0;

  /// The FLOP/s of the matrix instruction that tuned kernels use, on operands that stay in registers.
  virtual double matrix_rate() = 0;
};

/// Null in a build without tuned kernels.
std::unique_ptr<Native> open_native(const DeviceInfo& gpu);

/// Queues what an all-reduce in two shots does on one GPU, if all other ranks have zeros and a link has this latency.
/// It passes contiguous f32 through `mailbox`, which is twice as large. It needs tuned kernels.
void loop_sum(const View& values, const View& mailbox, std::uint32_t nanoseconds, void* stream);

}  // namespace ferry::bench
