// A fault's report: what happened, to which thread, and at which lines of the kernel.
#include <dlfcn.h>
#include <execinfo.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string_view>
#include <utility>

#include "tests/emulator/core/state.hpp"

namespace ferry::emulator {

std::uint32_t nanoseconds() { return std::uint32_t(std::chrono::steady_clock::now().time_since_epoch().count()); }

std::string describe_thread(std::uint32_t id) {
  const unsigned threads = machine->waves_a_group * kTarget.wave_width;
  return fmt::format("thread {} of workgroup {}", id % threads, id / threads);
}

// The source lines of the running lane's calls. The core has no debugging information, and so drops out.
static std::string describe_stack() {
  void* frames[32];
  const int count = backtrace(frames, int(std::size(frames)));
  std::string command = fmt::format("addr2line -i -e /proc/{}/exe 2>/dev/null", getpid()), text;
  for (int i = 0; i < count; ++i)
    if (Dl_info image{}; dladdr(frames[i], &image))
      command += fmt::format(" {:#x}", std::uintptr_t(frames[i]) - 1 - std::uintptr_t(image.dli_fbase));
  FILE* lines = popen(command.c_str(), "r");
  if (!lines) return text;
  for (char buffer[1024]; std::fgets(buffer, sizeof buffer, lines);) {
    const std::string_view line{buffer};
    if (line.find("?") == line.npos && line.find("tests/emulator/include/") == line.npos)
      text.append("\n  at ").append(line.substr(0, line.find('\n')));
  }
  pclose(lines);
  return text;
}

void fault(const char* what) {
  machine->report =
      fmt::format("{}\n  in {} on the emulated {}, launch {} with FERRY_EMULATOR_SEED={}{}", what,
                  describe_thread(running->id), kTarget.architecture, machine->number, machine->seed, describe_stack());
  std::exchange(running, nullptr)->fiber.switch_to(machine->scheduler);
  __builtin_unreachable();
}

}  // namespace ferry::emulator
