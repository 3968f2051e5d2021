// The emulated GPU, as the replaced headers and the instruction models see it. docs/testing.md says what it models.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferry::emulator {

struct Target {
  const char* architecture;
  int wave_width;
  int shared_bytes;        ///< The most that a workgroup, or all those of a compute unit, can have.
  int portable_width = 1;  ///< The waves of portable kernels, which at 1 run on the host as usual.
};
/// Each test program is linked with one.
extern const Target kTarget;

/// FERRY_EMULATOR_UNITS, or 12.
int compute_units();
/// How many such workgroups a compute unit holds at once.
int workgroups_a_unit(unsigned threads, std::size_t shared_bytes);

struct Grid {
  unsigned blocks, threads;
  std::size_t shared_bytes = 0, parameter_bytes = 0;
  bool reads_callers_stack = false;  ///< Where GCC leaves what a target region captures.
};

using Entry = void (*)(const void* kernel, const void* parameters);

/// Calls `entry(kernel, parameters)` in every thread. Returns null, or the report of the fault that stopped it, which
/// lasts until the calling thread's next launch.
const char* run(Grid grid, Entry entry, const void* kernel, const void* parameters);

/// For the calling thread's next portable kernel.
void ask_team_memory(std::size_t bytes);

// The rest is for kernels.

[[gnu::const]] unsigned thread_index();
[[gnu::const]] unsigned block_index();
[[gnu::const]] unsigned thread_count();
[[gnu::const]] unsigned block_count();
[[gnu::const]] void* shared_memory();
[[gnu::const]] const void* kernel_parameters();
inline int lane_index() { return int(thread_index()) & (kTarget.wave_width - 1); }

/// Whether FERRY_EMULATOR_FAULT has this name, for a kernel that has several faults planted.
bool is_planted(const char* name);

/// Stops the launch with a report.
[[noreturn]] void fault(const char* what);

/// An instruction that the lanes of a wave execute together.
struct Instruction {
  const char* name;
  bool needs_all_lanes;                    ///< Otherwise lanes may have ended, and their operands are null.
  void (*execute)(void* const* operands);  ///< Called once, with the operands of each lane.
};
/// Returns once every lane has come with its operands and the instruction has run.
void converge(const Instruction& instruction, void* operands);
/// Orders the memory accesses of a wave's lanes, as does every `converge`.
void wave_barrier();

/// For an operand that the hardware takes from one lane. Lanes that came the same way must have the same `value`.
void require_uniform(std::uint64_t value);

/// Waits for the workgroup. It orders only what is `complete`.
void barrier();

enum class Space { shared, global };
/// Readies the wave's accesses to one space, other than asynchronous copies, for the rest of the workgroup.
void complete(Space space);
/// Likewise for global memory, and so far that another wave's release takes them along.
void drain_stores();

/// Checks an access that an instruction makes, in place of the compiler's call-outs.
void check_read(Space space, const void* address, std::size_t bytes, std::size_t alignment);

/// Starts to copy `from_bytes` from global memory, and then zeros, into `bytes` of shared memory.
void start_copy(void* to, const void* from, std::size_t bytes, std::size_t from_bytes);
/// Closes a group of this lane's copies.
void commit_copies();
/// Finishes all but the last `pending` groups.
void wait_copies(unsigned pending);

// Fences and relaxed atomics of device scope.
void release_fence();
void acquire_fence();
std::uint32_t atomic_load(const std::uint32_t* address);
void atomic_store(std::uint32_t* address, std::uint32_t value);
std::uint32_t atomic_add(std::uint32_t* address, std::uint32_t value);
/// Only that of the system reaches another rank's GPU.
enum class Scope { device, system };
/// Relaxed atomics that carry no release, of one word or more. `value` is the lane's own.
void load_unordered(const void* address, void* value, std::size_t bytes, Scope scope);
void store_unordered(void* address, const void* value, std::size_t bytes, Scope scope);
/// In shared memory, where it orders nothing.
std::uint32_t shared_atomic_add(std::uint32_t* address, std::uint32_t value);
/// Lets other waves run.
void sleep();
/// The host's clock, modulo 2^32.
std::uint32_t nanoseconds();

}  // namespace ferry::emulator
