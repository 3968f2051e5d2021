// How a portable kernel is launched.
#pragma once

#include <ferry/types.hpp>

#include "offload/integers.hpp"
#include "offload/isa.hpp"

namespace ferry {

/// Threads in a team on a GPU: whole waves of either width.
constexpr int kTeamThreads = 256;

/// The values of a kernel's OpenMP clauses, and its loop count.
struct Grid {
  bool offload;
  int device, teams, threads;
  Index lanes;
};

struct Launch {
  bool offload;
  int device, wave_width, compute_units;
  bool fast_f64 = false;  ///< `Backend::fast_f64`.
  Isa isa = Isa::none;    ///< Of the loops that the host runs in place of target regions.
  bool alone = false;     ///< Target regions on the host get one thread.

  bool has_host_loops() const { return isa != Isa::none; }
  /// Whether the kernels of omp/team.hpp can run.
  bool has_teams() const { return wave_width > 1; }

  /// How many waves it takes to keep the device busy. A constant on the host, so that the way work is split, and
  /// with it every bit of a result, does not follow the thread count.
  Index waves_to_fill() const { return wave_width == 1 ? 64 : Index{compute_units} * 512 / wave_width; }

  /// A grid that gives a wave to each of `items`. On the host that is one team, and a wave is one thread.
  /// With `teams_per_unit`, no more teams than that to a compute unit share the items between them.
  Grid grid(Index items, Index teams_per_unit = 4096) const {
    const Index lanes = items * wave_width;
    if (wave_width == 1) return {offload, device, 1, items > 1 && !alone ? compute_units : 1, lanes};
    const Index teams = clamp_index(ceil_div(lanes, kTeamThreads), 1, teams_per_unit * compute_units);
    return {offload, device, int(teams), kTeamThreads, lanes};
  }
};

/// As many of the host's threads as have some microseconds of work each, given about how many cycles all `items` take.
inline int threads_for(const Launch& launch, Index items, double cycles) {
  return int(greater(lesser(lesser<double>(items, launch.compute_units), cycles / 8192), 1.0));
}

/// On the host, one thread for a step of so few simple `operations`. GCC's runtime starts new threads for every target
/// region, which takes longer than such a step and can leave two of the products' threads on one core.
inline Launch alone_if_short(Launch launch, Index operations) {
  launch.alone = !launch.offload && operations <= 1 << 19;
  return launch;
}

}  // namespace ferry
