// Runs a portable kernel's loop on one workgroup. Over several teams, GCC would deal it out in parts of waves.
#include <cstdio>
#include <cstdlib>

#include "tests/emulator/core/emulator.hpp"

namespace ferry::emulator {
namespace {

thread_local unsigned team_threads = 256;  // the host's products have no `teams`, and may come first

}  // namespace

extern "C" {

bool ferry_emulated_teams(unsigned /*least*/, unsigned /*most*/, unsigned thread_limit, bool first) {
  team_threads = thread_limit;
  return first;
}

void ferry_emulated_parallel(void (*region)(void*), void* captured, unsigned /*threads*/, unsigned /*flags*/) {
  const Entry entry = [](const void* region, const void* captured) {
    reinterpret_cast<void (*)(void*)>(const_cast<void*>(region))(const_cast<void*>(captured));
  };
  const Grid grid{.blocks = 1, .threads = team_threads, .reads_callers_stack = true};
  if (const char* report = run(grid, entry, reinterpret_cast<const void*>(region), captured)) {
    std::fprintf(stderr, "%s\n", report);
    std::abort();  // no exception can leave a target region
  }
}

int ferry_emulated_thread_count() { return int(thread_count()); }
int ferry_emulated_thread_index() { return int(thread_index()); }
}

}  // namespace ferry::emulator
