// Runs a portable kernel's loop on one workgroup. Over several teams, GCC would deal it out in parts of waves.
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/emulator/core/emulator.hpp"

namespace ferry::emulator {
namespace {

thread_local unsigned team_threads = 256;  // the host's products have no `teams`, and may come first
thread_local std::size_t team_bytes = 0;

}  // namespace

void ask_team_memory(std::size_t bytes) { team_bytes = bytes; }

extern "C" {

bool ferry_emulated_teams(unsigned /*least*/, unsigned /*most*/, unsigned thread_limit, bool first) {
  team_threads = thread_limit;
  return first;
}

void ferry_emulated_parallel(void (*region)(void*), void* captured, unsigned /*threads*/, unsigned /*flags*/) {
  const Entry entry = [](const void* region, const void* captured) {
    reinterpret_cast<void (*)(void*)>(const_cast<void*>(region))(const_cast<void*>(captured));
  };
  const Grid grid{
      .blocks = 1, .threads = team_threads, .shared_bytes = std::exchange(team_bytes, 0), .reads_callers_stack = true};
  if (const char* report = run(grid, entry, reinterpret_cast<const void*>(region), captured)) {
    std::fprintf(stderr, "%s\n", report);
    std::abort();  // no exception can leave a target region
  }
}

void ferry_emulated_barrier() {
  complete(Space::shared);
  drain_stores();
  barrier();
}

int ferry_emulated_thread_count() { return int(thread_count()); }
int ferry_emulated_thread_index() { return int(thread_index()); }
}

}  // namespace ferry::emulator
