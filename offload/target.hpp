// The architectures that have tuned kernels. Code elsewhere asks what a target can do, and never which it is.
#pragma once

#include <string_view>

namespace ferry {

struct Target {
  std::string_view name;
  int shared_bytes;               ///< Of a compute unit, all of which one workgroup may have.
  bool fp8_products = false;      ///< Whether the matrix units take FP8.
  bool warpgroups = false;        ///< Products by four waves, bulk copies and clusters: see arch/hopper.hpp.
  bool dependent_launch = false;  ///< Whether a kernel may start before the one ahead of it ends.
  bool scalar_loads = false;      ///< Whether a wave reads constants through a cache that no acquire empties.
  bool async_copies = true;       ///< Whether a load can go to shared memory without passing through registers.
  int wave_width = 32;
  int line_lanes = 4;         ///< That share a row of a matrix instruction: see arch/tile.hpp.
  int rdna = 0;               ///< The generation of a Radeon.
  int tick_nanoseconds = 10;  ///< Of AMD's steady clock.

  // Tuning.
  int copy_stages;                          ///< The most tiles that are worth copying ahead.
  int stream_workgroups, merge_workgroups;  ///< Of those kernels, on a compute unit.
  int resident_tokens = 0;                  ///< Up to which a resident step is faster than a graph.
};

constexpr Target radeon(std::string_view name, int generation) {
  return {.name = name,
          .shared_bytes = 64 << 10,
          .scalar_loads = true,
          .async_copies = false,
          .line_lanes = 2,
          .rdna = generation,
          .copy_stages = 1,
          .stream_workgroups = 2,
          .merge_workgroups = 2};
}

/// It has Hopper's small instructions, but not its warpgroups.
constexpr Target blackwell(std::string_view name, int shared_bytes) {
  return {.name = name,
          .shared_bytes = shared_bytes,
          .fp8_products = true,
          .dependent_launch = true,
          .copy_stages = 4,
          .stream_workgroups = 3,
          .merge_workgroups = 3};
}

// CDNA waits for all of its copies at once, so more than two stages would gain it nothing.
constexpr Target kTargets[] = {
    {.name = "sm_80", .shared_bytes = 163 << 10, .copy_stages = 4, .stream_workgroups = 3, .merge_workgroups = 3},
    {.name = "sm_90",
     .shared_bytes = 227 << 10,
     .fp8_products = true,
     .warpgroups = true,
     .dependent_launch = true,
     .copy_stages = 4,
     .stream_workgroups = 3,
     .merge_workgroups = 3,
     .resident_tokens = 8},
    blackwell("sm_100", 227 << 10),
    blackwell("sm_120", 99 << 10),
    {.name = "gfx90a",
     .shared_bytes = 64 << 10,
     .scalar_loads = true,
     .wave_width = 64,
     .tick_nanoseconds = 40,
     .copy_stages = 2,
     .stream_workgroups = 4,
     .merge_workgroups = 2},
    {.name = "gfx942",
     .shared_bytes = 64 << 10,
     .fp8_products = true,
     .scalar_loads = true,
     .wave_width = 64,
     .copy_stages = 2,
     .stream_workgroups = 4,
     .merge_workgroups = 2},
    {.name = "gfx950",
     .shared_bytes = 160 << 10,
     .fp8_products = true,
     .scalar_loads = true,
     .wave_width = 64,
     .copy_stages = 2,
     .stream_workgroups = 4,
     .merge_workgroups = 2},
    radeon("gfx1030", 2),
    radeon("gfx1031", 2),
    radeon("gfx1100", 3),
    radeon("gfx1151", 3),
    radeon("gfx1201", 4),
};

/// An unknown name does not compile.
consteval Target target_named(std::string_view name) {
  const Target* row = kTargets;
  while (row->name != name) ++row;
  return *row;
}

}  // namespace ferry
