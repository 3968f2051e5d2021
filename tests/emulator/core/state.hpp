// The state of a launch, which the scheduler, the memory checks and the ordering rules share.
#pragma once

#include <fmt/format.h>

#include <array>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "tests/emulator/core/emulator.hpp"
#include "tests/emulator/core/fiber.hpp"
#include "tests/emulator/core/shadow.hpp"

namespace ferry::emulator {

constexpr int kMostLanes = 64, kMostWaves = 32, kMostThreads = 1024;
constexpr std::size_t kStackBytes = 128 << 10;

/// For each wave of the launch, the clock up to which its accesses are covered. Null covers nothing.
using Frontier = std::shared_ptr<const std::vector<std::uint32_t>>;

/// Which accesses of other waves come before a wave's own. A barrier pools it.
struct Knowledge {
  void join(const Knowledge& other);

  // For the waves of the workgroup.
  std::array<std::uint32_t, kMostWaves> near[2] = {};  // by Space
  std::array<std::uint32_t, kMostWaves> drained = {};
  Frontier acquired;
  Frontier observed;  // what the next acquire fence will add
  Frontier released;  // what the next atomic write will carry
};

struct Copy {
  std::uint32_t offset, bytes, group;
};

/// A store that raced with another, which is harmless if it leaves the bytes as they were.
struct Overwrite {
  const std::byte* address;
  std::uint32_t bytes, before;
  Stamp earlier;
};

/// Hashes of a lane's calls of `require_uniform` since its wave last converged.
struct Claims {
  std::uint64_t path = 0, values = 0;
};

struct Wave;
struct Workgroup;

struct Lane {
  Fiber fiber;
  Wave* wave;
  std::byte* stack;
  std::uint32_t thread, id;                  // in the workgroup, and in the launch
  const Instruction* instruction = nullptr;  // at which it waits
  bool ended = false;
  std::vector<Copy> copies;
  std::uint32_t copy_groups = 0;
  std::uint32_t accesses = 0;  // since its wave last converged
  Claims claims;
  std::uint64_t looked_at = 0;  // Machine::events, when it last read a flag
};

struct Wave {
  Workgroup* group;
  Lane* lanes;
  int size, index;
  std::uint32_t id;
  unsigned order;  // lane i ^ order runs i-th
  void* operands[kMostLanes] = {};
  std::uint32_t clock = 1;
  Knowledge knows;
  Claims claims;  // of the lane that arrived last
  bool at_barrier = false, ended = false;
  bool polled = false;           // in its latest turn
  std::uint64_t stalled_at = 0;  // Machine::events, if it then had nothing new to look at
};

struct Workgroup {
  unsigned block;
  int slot, live_waves;
  std::vector<Lane> lanes;
  std::vector<Wave> waves;
  unsigned arrived = 0;  // waves at the barrier
  Knowledge pooled;
  std::byte* shared;
  SharedShadow shadow;
  bool has_polled = false;
};

/// The scope of a launch's latest unordered store to each address.
using Scopes = std::unordered_map<const void*, Scope>;

struct Machine {
  Grid grid;
  Entry entry;
  const void *kernel, *parameters;
  std::uint64_t seed, number;
  int wave_shift;
  unsigned waves_a_group;

  Fiber scheduler;
  int position = 0;          // in the running wave's order of lanes
  std::uint64_t events = 1;  // things that may end another wave's wait
  GlobalShadow shadow;
  std::unordered_map<const void*, Frontier> flags;  // what the latest atomic write to each address carries
  std::shared_ptr<Scopes> stored = std::make_shared<Scopes>();
  std::vector<std::shared_ptr<const Scopes>> beside;  // of other threads' launches, which stand for other GPUs
  bool looks_abroad = false;                          // whether it has loaded with the system's scope
  std::vector<Overwrite> overwrites;                  // by the running lane
  std::string verdict;                                // a fault that the next lane to run is to report
  std::string report;
};

// Both are null outside a launch.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Machine* machine = nullptr;
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Lane* running = nullptr;

/// Launches of several threads take turns. One lets the others run only while all its waves wait.
inline std::vector<Machine*> machines;

/// Ends the lane's turn.
void leave_lane();
/// Likewise, for a lane that waits for another wave.
void poll();

/// Such as "thread 3 of workgroup 1".
std::string describe_thread(std::uint32_t id);

void check_overwrites();
void check_atomic(Space space, const void* address, bool write, std::size_t bytes = 4);

template <class... Arguments>
[[noreturn, gnu::cold]] void report(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  fault(fmt::vformat(format, fmt::make_format_args(arguments...)).c_str());
}

}  // namespace ferry::emulator
