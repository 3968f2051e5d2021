// Loops over several arrays of one shape and any strides, for kernels that give each thread its own elements.
#pragma once

#include <ferry/view.hpp>

#include <algorithm>
#include <numeric>

#include "offload/omp/team.hpp"
#include "ops/common/share.hpp"

namespace ferry {

/// The elements that a thread takes at once. On the host they fill vectors; on a GPU, neighbouring lanes do that.
constexpr int kThreadRun = wave::kWidth > 1 ? 1 : 64;
inline Index thread_run(const Launch& launch) { return launch.has_teams() ? 1 : 64; }

/// A loop nest, innermost first, with as few loops as the strides allow. An item is a run of the innermost.
template <int kArrays, int kLoops = Shape::kMaxRank>
struct Nest {
  /// Loops are ordered by the first array's strides. They must fit.
  static Nest of(const Shape& shape, const std::array<Shape, kArrays>& steps, Index run = 1) {
    std::array<int, Shape::kMaxRank> order{};
    int count = 0;
    const auto key = [&](int d) { return steps[0][d] == 0 ? INT64_MAX : steps[0][d]; };
    for (int d = shape.rank() - 1; d >= 0; --d) {
      if (shape[d] == 1) continue;
      int place = count++;
      for (; place > 0 && key(order[place - 1]) > key(d); --place) order[place] = order[place - 1];
      order[place] = d;
    }
    Nest nest{};
    std::ranges::fill(nest.extents, 1);
    for (const int d : std::span{order}.first(count)) {
      bool joins = nest.rank > 0;
      for (int a = 0; joins && a < kArrays; ++a)
        joins = steps[a][d] == nest.strides[a][nest.rank - 1] * nest.extents[nest.rank - 1];
      for (int a = 0; !joins && a < kArrays; ++a) nest.strides[a][nest.rank] = steps[a][d];
      nest.extents[joins ? nest.rank - 1 : nest.rank++] *= shape[d];
    }
    nest.cut(run);
    return nest;
  }

  void cut(Index length) { run = length, runs = ceil_div(extents[0], length); }
  Index items() const { return std::accumulate(extents + 1, std::end(extents), runs, std::multiplies{}); }

  /// Gives where the item starts in each array, and how long it is.
  FERRY_INLINE int find(Index item, Index (&at)[kArrays]) const {
    Index rest = rank > 1 ? item / runs : 0;
    const Index first = (item - rest * runs) * run;
    FERRY_UNROLL for (int a = 0; a < kArrays; ++a) at[a] = first * strides[a][0];
    FERRY_UNROLL for (int d = 1; d < kLoops; ++d) {
      if (d >= rank) break;
      const Index next = d + 1 < rank ? rest / extents[d] : 0, i = rest - next * extents[d];
      FERRY_UNROLL for (int a = 0; a < kArrays; ++a) at[a] += i * strides[a][d];
      rest = next;
    }
    return kThreadRun == 1 ? 1 : int(lesser(run, extents[0] - first));
  }

  Index rank, run, runs, extents[kLoops], strides[kArrays][kLoops];
};

template <class Kernel>
struct EachThread {
  struct Arguments {
    Kernel kernel;
    Index items;
  };
  static FERRY_INLINE void run(const Arguments& arguments, Index id) {
    if (id < arguments.items) arguments.kernel.run(id);
  }
};

/// Calls `kernel.run(item)` in a thread for each item. On the host all of them take about `cycles`.
template <class Kernel>
void launch_threads(const Launch& launch, Index items, double cycles, const Kernel& kernel) {
  if (items == 0) return;
  if (!launch.has_host_loops())
    return team::launch_waves<EachThread<Kernel>>(launch, ceil_div(items, launch.wave_width), {kernel, items});
  share_items(launch, items, cycles, [&](Index first, Index end) {
    for (Index item = first; item < end; ++item) kernel.run(item);
  });
}

}  // namespace ferry
