#pragma once

#include <optional>
#include <vector>

#include "benchmarks/node/blas.hpp"

namespace ferry::bench::node {

/// A device with its sides open. Each side has run one kernel, the first of this process. Vulkan has no sides.
struct Site {
  struct Opened {
    Side* side;
    double seconds;  ///< To open it and run that kernel.
    std::string fault;
  };

  /// Throws Error if the device cannot be used.
  explicit Site(Device device);
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;

  /// "gpu", "host" or "standin".
  std::string kind() const;
  /// Such as "gpu:0".
  std::string name() const;
  /// A call is one least kernel and the wait for it.
  Trial ticks(Side& side) const;

  std::unique_ptr<Context> ctx;
  std::unique_ptr<GpuSide> openmp;
  std::unique_ptr<NativeSide> native;  ///< On a GPU for which this build has tuned kernels.
  std::unique_ptr<Side> threads;       ///< On the host.
  std::optional<Blas> blas;            ///< With `native`.
  std::vector<Opened> sides;
  /// No less than the last level of cache.
  Index cache_bytes = 0;
};

}  // namespace ferry::bench::node
