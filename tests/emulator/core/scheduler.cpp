// Runs a launch. A wave's turn takes each of its lanes to the next instruction that they execute together.
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <numeric>
#include <random>
#include <thread>
#include <utility>

#include "tests/emulator/core/state.hpp"
#include "tests/emulator/core/surprises.hpp"

namespace ferry::emulator {
namespace {

constexpr int kMostGroupsAUnit = 4, kThreadsAUnit = 2048;
constexpr std::uint64_t kIdleTurns = 1 << 16;  // in which every wave waits, until that is a deadlock

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  if (!text) return otherwise;
  char* end = nullptr;
  const std::uint64_t value = std::strtoull(text, &end, 10);
  if (end == text || *end || value < 1 || value > INT32_MAX)
    throw std::invalid_argument{fmt::format("{} is \"{}\"; expected a number from 1 to 2^31 - 1", name, text)};
  return value;
}

// The memory of the workgroup in a slot: a margin, shared memory, a margin, and the stacks. It is kept between
// launches.
constexpr std::size_t kSharedAt = 512 << 10, kStacksAt = 2 << 20;
constexpr std::size_t kStackStep = kStackBytes + (17 << 8);  // spreads the stacks' tops over the cache's sets

class Slots {
 public:
  Slots() = default;
  Slots(const Slots&) = delete;
  Slots& operator=(const Slots&) = delete;
  ~Slots() { spare().insert(spare().end(), own_.rbegin(), own_.rend()); }

  std::byte* operator[](int slot) {
    while (std::ssize(own_) <= slot) {
      if (spare().empty()) spare().push_back(map());
      own_.push_back(spare().back()), spare().pop_back();
    }
    return own_[slot];
  }

 private:
  static std::vector<std::byte*>& spare() {
    static std::vector<std::byte*> all;
    return all;
  }
  static std::byte* map() {
    void* memory = mmap(nullptr, kStacksAt + kMostThreads * kStackStep, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc{};
    madvise(memory, kStacksAt + kMostThreads * kStackStep, MADV_NOHUGEPAGE);
    return static_cast<std::byte*>(memory);
  }

  std::vector<std::byte*> own_;
};

std::mutex one_launch;

// A launch keeps it for as long as any wave can get on, so each GPU gets as far ahead of the others as it can.
void let_other_launches_run() {
  one_launch.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds{200});
  one_launch.lock();
}

// Switches to the wave's next lane that can run, or else to the scheduler.
void resume_next(Wave& wave, Fiber& from) {
  while (machine->position < kTarget.wave_width) {
    const int index = int(machine->position++ ^ wave.order);
    if (index >= wave.size || wave.lanes[index].ended || wave.lanes[index].instruction) continue;
    running = &wave.lanes[index];
    return from.switch_to(running->fiber);
  }
  running = nullptr;
  if (&from != &machine->scheduler) from.switch_to(machine->scheduler);
}

void compare_claims(Lane& lane) {
  lane.accesses = 0;
  if (lane.claims.path == 0) return;
  Claims& before = lane.wave->claims;
  if (before.path == lane.claims.path && before.values != lane.claims.values)
    fault("lanes disagree: `uniform` or a copy to shared memory, before here, was given different values in one wave");
  before = std::exchange(lane.claims, {});
}

void start_lane() {
  machine->entry(machine->kernel, machine->parameters);
  compare_claims(*running);
  running->ended = true;
  running->wave->operands[lane_index()] = nullptr;
  leave_lane();
}

// Has a lane that has not ended report the fault, from its own place in the source.
void blame(Lane& lane, std::string verdict) {
  machine->verdict = std::move(verdict);
  running = &lane;
  machine->scheduler.switch_to(lane.fiber);
}

Lane& first_live_lane(Wave& wave) {
  return *std::find_if(wave.lanes, wave.lanes + wave.size, [](const Lane& lane) { return !lane.ended; });
}

// Executes the instruction at which all lanes have arrived, or reports those that have not.
void execute(Wave& wave) {
  Lane& first = first_live_lane(wave);
  const Instruction& instruction = *first.instruction;
  const auto is_barrier = [](const Instruction* at) { return at && std::strcmp(at->name, "barrier") == 0; };
  const auto disagree = [&](int lane, const Instruction* other, const std::string& state) {
    blame(first, fmt::format("{}: lane {} is at {}, but lane {} {}",
                             is_barrier(&instruction) || is_barrier(other) ? "divergent barrier" : "idle lanes",
                             &first - wave.lanes, instruction.name, lane, state));
  };
  for (int i = 0; i < wave.size; ++i) {
    Lane& lane = wave.lanes[i];
    if (lane.ended && instruction.needs_all_lanes) return disagree(i, nullptr, "has ended");
    if (!lane.ended && lane.instruction != &instruction)
      return disagree(i, lane.instruction, fmt::format("is at {}", lane.instruction->name));
    lane.instruction = nullptr;
  }
  if (wave.size < kTarget.wave_width && instruction.needs_all_lanes && !is_barrier(&instruction))
    return disagree(wave.size, nullptr, "was not launched");
  instruction.execute(wave.operands);
  ++wave.clock;
  wave.claims = {};
}

void take_turn(Wave& wave) {
  machine->position = 0;
  wave.polled = false;
  wave.stalled_at = 0;
  resume_next(wave, machine->scheduler);
  if (wave.polled || !machine->report.empty()) return;
  if (std::any_of(wave.lanes, wave.lanes + wave.size, [](const Lane& lane) { return !lane.ended; }))
    return execute(wave);
  wave.ended = true;
  --wave.group->live_waves;
  ++machine->events;
}

class Scheduler {
 public:
  Scheduler() : random_(machine->seed << 32 | machine->number), waiting_(machine->grid.blocks) {
    std::iota(waiting_.begin(), waiting_.end(), 0);
    std::shuffle(waiting_.begin(), waiting_.end(), random_);
    const int slots = compute_units() * workgroups_a_unit(machine->grid.threads, machine->grid.shared_bytes);
    for (int slot = 0; slot < slots && !waiting_.empty(); ++slot) resident_.push_back(dispatch(slot));
    laggard_ = machine->number % machine->grid.blocks;
  }

  void run() {
    while (!resident_.empty() && machine->report.empty()) {
      Wave* wave = choose();
      if (!wave) return;
      // Long runs let one wave get far ahead of the others, and are kind to the host's cache.
      for (unsigned turns = 1U << random_() % 10; turns > 0; --turns) {
        take_turn(*wave);
        if (wave->ended || wave->at_barrier || wave->polled || !machine->report.empty()) break;
      }
      if (wave->group->live_waves == 0) retire(*wave->group);
    }
  }

 private:
  std::unique_ptr<Workgroup> dispatch(int slot) {
    auto group = std::make_unique<Workgroup>();
    const unsigned threads = machine->grid.threads, width = kTarget.wave_width;
    std::byte* memory = memory_[slot];
    group->block = waiting_.back();
    waiting_.pop_back();
    group->slot = slot;
    group->live_waves = int(machine->waves_a_group);
    group->shared = memory + kSharedAt;
    group->shadow.words.resize((machine->grid.shared_bytes + 3) / 4);
    group->lanes.resize(threads);
    group->waves.resize(machine->waves_a_group);
    for (unsigned w = 0; w < machine->waves_a_group; ++w)
      group->waves[w] = {group.get(),
                         &group->lanes[w * width],
                         int(std::min(width, threads - w * width)),
                         int(w),
                         group->block * machine->waves_a_group + w,
                         unsigned(random_() % width)};
    for (unsigned t = 0; t < threads; ++t) {
      Lane& lane = group->lanes[t];
      lane.wave = &group->waves[t / width];
      lane.stack = memory + kStacksAt + t * kStackStep;
      lane.thread = t;
      lane.id = lane.wave->id * width + t % width;
      lane.fiber.prepare(lane.stack + kStackBytes, start_lane);
    }
    return group;
  }

  void retire(const Workgroup& group) {
    const auto place = std::find_if(resident_.begin(), resident_.end(), [&](auto& g) { return g.get() == &group; });
    if (waiting_.empty()) {
      resident_.erase(place);
    } else {
      *place = dispatch(group.slot);
    }
  }

  // Any wave that can get on. One workgroup, another in each launch, is held at its waits until no other can.
  Wave* choose() {
    Wave *held = nullptr, *polling = nullptr, *blocked = nullptr;
    const std::size_t first_group = random_(), first_wave = random_();
    for (std::size_t g = 0; g < resident_.size(); ++g) {
      Workgroup& group = *resident_[(first_group / 2 + g) % resident_.size()];
      for (std::size_t w = 0; w < group.waves.size(); ++w) {
        Wave& wave = group.waves[(first_wave / 2 + w) % group.waves.size()];
        if (wave.ended) continue;
        if (wave.at_barrier) {
          blocked = &wave;
        } else if (wave.stalled_at == machine->events) {
          polling = &wave;
        } else if (group.block == laggard_ && group.has_polled) {
          held = &wave;
        } else {
          return &wave;
        }
      }
    }
    if (held) return held;
    if (!polling) return report_barrier(*blocked);
    if (machine->looks_abroad && idle_turns_ % 8 == 7) let_other_launches_run();
    idle_turns_ = idle_since_ == machine->events ? idle_turns_ + 1 : 0;
    idle_since_ = machine->events;
    return idle_turns_ < kIdleTurns ? polling : report_deadlock(*polling);
  }

  static Wave* report_barrier(Wave& wave) {
    const auto& waves = wave.group->waves;
    const auto ended = std::find_if(waves.begin(), waves.end(), [](const Wave& other) { return other.ended; });
    blame(first_live_lane(wave),
          fmt::format("divergent barrier: wave {} waits for wave {}, which has ended", wave.index, ended->index));
    return nullptr;
  }

  Wave* report_deadlock(Wave& wave) const {
    const auto polls = [](const Lane& lane) { return !lane.ended && !lane.instruction; };
    blame(*std::find_if(wave.lanes, wave.lanes + wave.size, polls),
          fmt::format("deadlock: all {} resident workgroups wait, and {} more cannot start", resident_.size(),
                      waiting_.size()));
    return nullptr;
  }

  Slots memory_;
  std::mt19937_64 random_;
  std::vector<unsigned> waiting_;
  std::vector<std::unique_ptr<Workgroup>> resident_;
  unsigned laggard_;
  std::uint64_t idle_turns_ = 0, idle_since_ = 0;
};

}  // namespace

int compute_units() { return int(setting("FERRY_EMULATOR_UNITS", 12)); }

bool is_planted(const char* name) {
  static const char* const planted = std::getenv("FERRY_EMULATOR_FAULT");
  return planted && std::strcmp(planted, name) == 0;
}

int workgroups_a_unit(unsigned threads, std::size_t shared_bytes) {
  return int(std::min<std::size_t>(
      {kMostGroupsAUnit, kThreadsAUnit / threads, shared_bytes > 0 ? kTarget.shared_bytes / shared_bytes : SIZE_MAX}));
}

const char* run(Grid grid, Entry entry, const void* kernel, const void* parameters) {
  thread_local std::string latest;
  if (grid.blocks == 0 || grid.blocks > 1 << 20 || grid.threads == 0 || grid.threads > kMostThreads ||
      grid.shared_bytes > std::size_t(kTarget.shared_bytes)) {
    latest = fmt::format("invalid launch: {} workgroups of {} threads with {} bytes of shared memory on {}",
                         grid.blocks, grid.threads, grid.shared_bytes, kTarget.architecture);
    return latest.c_str();
  }
  static std::uint64_t launches = 0;
  const std::scoped_lock lock{one_launch};
  if (surprises.launches) surprises.launches->push_back(kernel);
  if (kernel && kernel == surprises.lost_kernel) return nullptr;
  const unsigned width = kTarget.wave_width;
  Machine state{grid,
                entry,
                kernel,
                parameters,
                setting("FERRY_EMULATOR_SEED", 1),
                launches++,
                std::countr_zero(width),
                (grid.threads + width - 1) / width};
  for (Machine* other : machines) other->beside.push_back(state.stored), state.beside.push_back(other->stored);
  machines.push_back(machine = &state);
  Scheduler{}.run();
  std::erase(machines, machine);
  machine = nullptr;
  latest = std::move(state.report);
  return latest.empty() ? nullptr : latest.c_str();
}

unsigned thread_index() { return running->thread; }
unsigned block_index() { return running->wave->group->block; }
unsigned thread_count() { return machine->grid.threads; }
unsigned block_count() { return machine->grid.blocks; }
const void* kernel_parameters() { return machine->parameters; }
void* shared_memory() { return running->wave->group->shared; }

void leave_lane() {
  Lane& lane = *running;
  if (!machine->overwrites.empty()) check_overwrites();
  if (__builtin_frame_address(0) < lane.stack) fault("a lane's stack has overflowed");
  resume_next(*lane.wave, lane.fiber);
  if (!machine->verdict.empty()) fault(machine->verdict.c_str());
}

void poll() {
  running->wave->polled = true;
  running->wave->stalled_at = running->looked_at;
  running->wave->group->has_polled = true;
  leave_lane();
}

// Lanes may come here in a branch, so they cannot wait for each other. They are compared when they next converge.
void require_uniform(std::uint64_t value) {
  constexpr std::uint64_t kOdd = 0x9E3779B97F4A7C15;
  Claims& claims = running->claims;
  claims.path = ((claims.path ^ std::uintptr_t(__builtin_return_address(0))) * kOdd + running->accesses) * kOdd;
  claims.values = (claims.values + value) * kOdd;
}

void converge(const Instruction& instruction, void* operands) {
  compare_claims(*running);
  running->instruction = &instruction;
  running->wave->operands[lane_index()] = operands;
  leave_lane();
}

}  // namespace ferry::emulator
