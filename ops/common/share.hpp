#pragma once

#include "offload/launch.hpp"

namespace ferry {

/// Calls `run(first, end)` in each of the host's threads that `threads_for` gives, for its share of the items.
template <class Run>
void share_items(const Launch& launch, Index items, double cycles, const Run& run) {
  const int threads = threads_for(launch, items, cycles);
  if (threads == 1) return run(0, items);
#pragma omp parallel for num_threads(threads) schedule(static)
  for (int part = 0; part < threads; ++part) run(items * part / threads, items * (part + 1) / threads);
}

}  // namespace ferry
