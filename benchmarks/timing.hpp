#pragma once

#include <ferry/buffer.hpp>

#include <map>

#include "benchmarks/case.hpp"
#include "benchmarks/native.hpp"

namespace ferry::bench {

struct Measurement {
  double seconds, least, spread;  // of a call; the spread is from the 10th to the 90th percentile, over the median
  double floor, error;
  Index calls, samples;
  bool tuned;     // every kernel was
  bool in_graph;  // the time is a graph's by device events, and not the wall clock's
};

/// Times cases on one device, against ceilings that it measures there first.
class Timer {
 public:
  /// With `brief`, for a check of the cases themselves, few samples are taken and caches are not emptied.
  Timer(Device device, Kernels kernels, bool brief);

  const Context& context() const { return ctx_; }
  double bytes_a_second() const { return bytes_a_second_; }
  double flops_a_second(Type type = Type::bf16) const { return flops_a_second_.at(type); }
  /// The larger of the case's bytes and operations at those rates.
  double floor(const Case& c) const;

  /// A sample empties the caches and then times n calls back to back, each on its own data. The time of a call is
  /// (median for 2n - median for n) / n, which cancels what it costs to start.
  Measurement measure(const Case& c);

 private:
  Measurement measure_whole(const Case& c);

  std::unique_ptr<Native> native_;
  Context ctx_;
  Kernels kernels_;
  bool brief_;
  Buffer filler_, sink_;
  double bytes_a_second_ = 0;
  std::map<Type, double> flops_a_second_;
};

}  // namespace ferry::bench
