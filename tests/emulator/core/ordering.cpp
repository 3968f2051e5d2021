// What orders one wave's accesses before another's: barriers, and atomics between a release and an acquire.
#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/emulator/core/state.hpp"

namespace ferry::emulator {
namespace {

void advance(Frontier& frontier, const Frontier& other) {
  if (!other || frontier == other) return;
  if (!frontier) {
    frontier = other;
    return;
  }
  auto joined = *frontier;
  joined.resize(std::max(joined.size(), other->size()));
  for (std::size_t i = 0; i < other->size(); ++i) joined[i] = std::max(joined[i], (*other)[i]);
  if (joined != *frontier) frontier = std::make_shared<const std::vector<std::uint32_t>>(std::move(joined));
}

void arrive_as_wave(void* const* operands) {
  Wave& wave = *static_cast<Wave*>(operands[0]);
  Workgroup& group = *wave.group;
  group.pooled.join(wave.knows);
  wave.at_barrier = true;
  if (++group.arrived < group.waves.size()) return;
  for (Wave& each : group.waves) {
    each.at_barrier = false;
    each.knows = group.pooled;
  }
  group.arrived = 0;
}

// Reading a flag lets other waves run first, so that every order of arrival can occur.
void observe(const std::uint32_t* flag, bool write) {
  poll();
  running->looked_at = machine->events;
  check_atomic(Space::global, flag, write);
  advance(running->wave->knows.observed, machine->flags[flag]);
}

void signal(const std::uint32_t* flag) {
  advance(machine->flags[flag], running->wave->knows.released);
  ++machine->events;
}

}  // namespace

void Knowledge::join(const Knowledge& other) {
  for (int w = 0; w < kMostWaves; ++w) {
    for (int space = 0; space < 2; ++space) near[space][w] = std::max(near[space][w], other.near[space][w]);
    drained[w] = std::max(drained[w], other.drained[w]);
  }
  advance(acquired, other.acquired);
  advance(observed, other.observed);
  advance(released, other.released);
}

void barrier() {
  static constexpr Instruction kBarrier{"barrier", true, arrive_as_wave};
  converge(kBarrier, running->wave);
}

void wave_barrier() {
  static constexpr Instruction kWaveBarrier{"wave barrier", false, [](void* const*) {}};
  converge(kWaveBarrier, nullptr);
}

void complete(Space space) {
  Wave& wave = *running->wave;
  wave.knows.near[int(space)][wave.index] = wave.clock;
}

void drain_stores() {
  complete(Space::global);
  Wave& wave = *running->wave;
  wave.knows.drained[wave.index] = wave.clock;
}

void release_fence() {
  complete(Space::shared);
  drain_stores();
  Wave& wave = *running->wave;
  std::vector<std::uint32_t> workgroup(wave.id - wave.index);
  workgroup.insert(workgroup.end(), wave.knows.drained.begin(), wave.knows.drained.begin() + machine->waves_a_group);
  advance(wave.knows.released, std::make_shared<const std::vector<std::uint32_t>>(std::move(workgroup)));
  advance(wave.knows.released, wave.knows.acquired);
  ++wave.clock;  // what follows is not released
}

void acquire_fence() { advance(running->wave->knows.acquired, running->wave->knows.observed); }

std::uint32_t atomic_load(const std::uint32_t* address) {
  observe(address, false);
  return *address;
}

void atomic_store(std::uint32_t* address, std::uint32_t value) {
  check_atomic(Space::global, address, true);
  (*machine->stored)[address] = Scope::device;
  machine->flags.erase(address);  // whereas an addition passes on what earlier writers released
  signal(address);
  *address = value;
}

std::uint32_t atomic_add(std::uint32_t* address, std::uint32_t value) {
  observe(address, true);
  signal(address);
  return std::exchange(*address, *address + value);
}

void load_unordered(const void* address, void* value, std::size_t bytes, Scope scope) {
  machine->looks_abroad |= scope == Scope::system;
  poll();
  for (const auto& theirs : machine->beside)
    if (const auto found = theirs->find(address);
        found != theirs->end() && std::min(scope, found->second) < Scope::system)
      fault("narrow scope: a value passes between two GPUs, but its store or its load has the scope of one");
  running->looked_at = machine->events;
  check_atomic(Space::global, address, false, bytes);
  std::memcpy(value, address, bytes);
}

void store_unordered(void* address, const void* value, std::size_t bytes, Scope scope) {
  check_atomic(Space::global, address, true, bytes);
  (*machine->stored)[address] = scope;
  for (Machine* each : machines) ++each->events;
  std::memcpy(address, value, bytes);
}

std::uint32_t shared_atomic_add(std::uint32_t* address, std::uint32_t value) {
  check_atomic(Space::shared, address, false);
  check_atomic(Space::shared, address, true);
  return std::exchange(*address, *address + value);
}

void sleep() { poll(); }

}  // namespace ferry::emulator
