// Checks each access of a kernel: its bounds, that shared memory was written, and that it races with no other.
#include <algorithm>
#include <cstring>

#include "tests/emulator/core/state.hpp"

extern "C" const char __executable_start[], _end[];

namespace ferry::emulator {
namespace {

// Either side of a workgroup's shared memory, within which an address is taken to be meant for it.
constexpr std::size_t kSharedReach = 256 << 10;

std::size_t shared_offset(const void* address) {
  return std::uintptr_t(address) - std::uintptr_t(running->wave->group->shared);
}
bool near_shared(const void* address) { return shared_offset(address) + kSharedReach < 3 * kSharedReach; }

// The machine itself lies on the caller's stack.
bool is_constant(const void* address) {
  return (address >= __executable_start && address < _end) ||
         std::uintptr_t(address) - std::uintptr_t(machine->parameters) < machine->grid.parameter_bytes ||
         (machine->grid.reads_callers_stack && std::uintptr_t(address) - std::uintptr_t(machine) < kStackBytes);
}

std::string describe_address(const void* address) {
  if (near_shared(address))
    return fmt::format("byte {} of {} of shared memory", std::ptrdiff_t(shared_offset(address)),
                       machine->grid.shared_bytes);
  const Allocation allocation = allocation_before(std::uintptr_t(address));
  if (allocation.bytes == 0) return fmt::format("address {}", address);
  return fmt::format("byte {} of an allocation of {}", std::uintptr_t(address) - allocation.start, allocation.bytes);
}

[[noreturn, gnu::cold]] void report_race(const void* address, bool write, Stamp earlier, bool earlier_write) {
  const bool same_wave = std::uint32_t(earlier.thread) >> machine->wave_shift == running->wave->id;
  const bool same_group = (earlier.thread >> machine->wave_shift) / machine->waves_a_group == block_index();
  report("race: a {} of {}, which {} {}, with no {} between", write ? "write" : "read", describe_address(address),
         describe_thread(earlier.thread), earlier_write ? "wrote" : "read",
         same_wave    ? "wave barrier"
         : same_group ? "barrier"
                      : "release and acquire");
}

[[gnu::always_inline]] inline bool comes_before(Stamp earlier, Stamp now, const Wave& wave, Space space) {
  if (earlier.clock == Stamp::kNever || earlier.thread == now.thread || (earlier.atomic && now.atomic)) return true;
  const std::uint32_t other = earlier.thread >> machine->wave_shift, neighbour = other - (wave.id - wave.index);
  if (other == wave.id) return earlier.clock < now.clock;
  if (neighbour < kMostWaves && earlier.clock <= wave.knows.near[int(space)][neighbour]) return true;
  const auto* acquired = wave.knows.acquired.get();
  return acquired && other < acquired->size() && earlier.clock <= (*acquired)[other];
}

enum class Access { read, write, atomic_read, atomic_write, copy };

template <Space kSpace, Access kAccess>
[[gnu::always_inline]] inline void check_cells(Shadow& shadow, Cell* words, const std::byte* base, std::size_t offset,
                                               std::size_t bytes) {
  constexpr bool kWrite = kAccess != Access::read && kAccess != Access::atomic_read;
  const Wave& wave = *running->wave;
  const Stamp now{running->id, kAccess == Access::atomic_read || kAccess == Access::atomic_write, wave.clock};
  const int shift = machine->wave_shift;
  shadow.each(words, offset, bytes, [&](Cell& cell, std::size_t at, std::uint32_t size) {
    if (kSpace == Space::shared && cell.write.clock == Stamp::kInFlight)
      report("{} of unwritten shared memory: {} has not waited for its copy to {}", kWrite ? "write" : "read",
             describe_thread(cell.write.thread), describe_address(base + at));
    if (kSpace == Space::shared && !kWrite && cell.write.clock == Stamp::kNever)
      report("read of unwritten shared memory: {}", describe_address(base + at));
    if (!comes_before(cell.write, now, wave, kSpace)) {
      if (kAccess != Access::write) report_race(base + at, kWrite, cell.write, true);
      Overwrite& overwrite = machine->overwrites.emplace_back(Overwrite{base + at, size, 0, cell.write});
      std::memcpy(&overwrite.before, base + at, size);
    }
    if constexpr (kWrite) {
      // A load has its value by any barrier that waits for shared memory.
      for (const Stamp read : cell.reads)
        if (!comes_before(read, now, wave, Space::shared)) report_race(base + at, true, read, false);
      cell = {kAccess == Access::copy ? Stamp{now.thread, 0, Stamp::kInFlight} : now, {}};
    } else {
      if (cell.reads[0].thread >> shift != now.thread >> shift) cell.reads[1] = cell.reads[0];
      cell.reads[0] = now;
    }
  });
}

[[noreturn, gnu::cold]] void report_bounds(const void* address, std::size_t bytes, Access access) {
  report("out of bounds: a {} of {} bytes at {}",
         access == Access::read || access == Access::atomic_read ? "read" : "write", bytes, describe_address(address));
}

template <Access kAccess>
[[gnu::noinline]] void check_memory(const void* address, std::size_t bytes) {
  ++running->accesses;
  if (near_shared(address)) {
    Workgroup& group = *running->wave->group;
    const std::size_t offset = shared_offset(address), size = machine->grid.shared_bytes;
    if (offset > size || bytes > size - offset) report_bounds(address, bytes, kAccess);
    return check_cells<Space::shared, kAccess>(group.shadow, group.shadow.words.data(), group.shared, offset, bytes);
  }
  if (kAccess == Access::read && is_constant(address)) return;
  const auto* next = static_cast<const std::byte*>(address);
  for (std::size_t left = bytes; left > 0;) {
    const std::size_t offset = std::uintptr_t(next) % kPageBytes, part = std::min(left, kPageBytes - offset);
    GlobalShadow::Page* page = machine->shadow.page(std::uintptr_t(next) / kPageBytes);
    if (!page || offset + left > page->room) report_bounds(address, bytes, kAccess);
    check_cells<Space::global, kAccess>(machine->shadow, page->words, next - offset, offset, part);
    next += part;
    left -= part;
  }
}

template <Access kAccess>
void check_access(const void* address, std::size_t bytes) {
  const Lane* lane = running;
  if (lane && std::uintptr_t(address) - std::uintptr_t(lane->stack) >= kStackBytes)
    check_memory<kAccess>(address, bytes);
}

void check_operand(Space space, const void* address, std::size_t alignment) {
  if (near_shared(address) != (space == Space::shared))
    report("out of bounds: the instruction takes {} memory, not {}", space == Space::shared ? "shared" : "global",
           describe_address(address));
  if (std::uintptr_t(address) % alignment != 0)
    report("misaligned access: {} is no multiple of {}", describe_address(address), alignment);
}

}  // namespace

void check_overwrites() {
  for (const Overwrite& overwrite : machine->overwrites)
    if (std::memcmp(overwrite.address, &overwrite.before, overwrite.bytes) != 0)
      report_race(overwrite.address, true, overwrite.earlier, true);
  machine->overwrites.clear();
}

void check_read(Space space, const void* address, std::size_t bytes, std::size_t alignment) {
  check_operand(space, address, alignment);
  check_memory<Access::read>(address, bytes);
}

void check_atomic(Space space, const void* address, bool write, std::size_t bytes) {
  check_operand(space, address, bytes);
  (write ? check_memory<Access::atomic_write> : check_memory<Access::atomic_read>)(address, bytes);
}

void start_copy(void* to, const void* from, std::size_t bytes, std::size_t from_bytes) {
  check_operand(Space::shared, to, bytes);
  check_memory<Access::copy>(to, bytes);
  std::memset(to, 0, bytes);
  if (from_bytes > 0) {
    check_read(Space::global, from, from_bytes, bytes);
    std::memcpy(to, from, from_bytes);
  }
  running->copies.push_back({std::uint32_t(shared_offset(to)), std::uint32_t(bytes), running->copy_groups});
}

void commit_copies() { ++running->copy_groups; }

void wait_copies(unsigned pending) {
  Lane& lane = *running;
  SharedShadow& shadow = lane.wave->group->shadow;
  auto copy = lane.copies.begin();
  for (; copy != lane.copies.end() && copy->group + pending < lane.copy_groups; ++copy)
    shadow.each(shadow.words.data(), copy->offset, copy->bytes,
                [&](Cell& cell, auto, auto) { cell.write = {lane.id, 0, lane.wave->clock}; });
  if (copy != lane.copies.begin()) complete(Space::shared);
  lane.copies.erase(lane.copies.begin(), copy);
}

// Kernels are compiled for ThreadSanitizer and the alignment check, but linked with these in place of their runtimes.
extern "C" {

#define FERRY_CALL_OUTS(bytes)                                                           \
  void __tsan_read##bytes(void* address) { check_access<Access::read>(address, bytes); } \
  void __tsan_write##bytes(void* address) { check_access<Access::write>(address, bytes); }
FERRY_CALL_OUTS(1)
FERRY_CALL_OUTS(2)
FERRY_CALL_OUTS(4)
FERRY_CALL_OUTS(8)
FERRY_CALL_OUTS(16)
#undef FERRY_CALL_OUTS
void __tsan_read_range(void* address, std::size_t bytes) { check_access<Access::read>(address, bytes); }
void __tsan_write_range(void* address, std::size_t bytes) { check_access<Access::write>(address, bytes); }
void __tsan_init() {}
void __tsan_vptr_update(void*, void*) {}
// For host code: the guards of static variables, and the tickets of the host's products.
char __tsan_atomic8_load(const volatile char* address, int) { return __atomic_load_n(address, __ATOMIC_ACQUIRE); }
long __tsan_atomic64_load(const volatile long* address, int) { return __atomic_load_n(address, __ATOMIC_SEQ_CST); }
bool __tsan_atomic64_compare_exchange_weak(volatile long* address, long* expected, long value, int, int) {
  return __atomic_compare_exchange_n(address, expected, value, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

void __ubsan_handle_type_mismatch_v1(const void*, const void* address) {
  if (running) report("misaligned access: {} does not suit its type", describe_address(address));
}
}

}  // namespace ferry::emulator
