// Stands in for ferry-doctor-kernels.
//   FAKE_KERNELS  a letter for each OpenMP device: 'a' for AMD, 'n' for NVIDIA
//   FAKE_CELL     "DEVICE CHECK OUTCOME", the one cell that does not pass
//   FAKE_SAYS     what the runtime prints
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "offload/doctor/checks.hpp"

int main(int, char** argv) {
  using ferry::doctor::check_names;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const char *kinds = std::getenv("FAKE_KERNELS"), *cell = std::getenv("FAKE_CELL");
  // Like libomptarget, it runs on the host when told to.
  const char* usual = std::getenv("OMP_TARGET_OFFLOAD") ? "wrong value" : "pass";
  int bad_device = -1;
  char bad_check[32] = "", bad_outcome[32] = "";
  if (cell) std::sscanf(cell, "%d %31s %31[^\n]", &bad_device, bad_check, bad_outcome);

  const int devices = kinds ? static_cast<int>(std::strlen(kinds)) : 0;
  std::printf("@ferry\tdevices\tcount=%d\n", devices);
  std::size_t check = std::atoi(argv[2]);
  for (int device = std::atoi(argv[1]); device < devices; ++device, check = 0)
    for (; check < check_names.size(); ++check) {
      std::printf("@ferry\tstart\tdevice=%d\tcheck=%zu\n", device, check);
      const char* outcome =
          device == bad_device && std::strcmp(bad_check, check_names[check]) == 0 ? bad_outcome : usual;
      if (const char* said = std::getenv("FAKE_SAYS")) std::puts(said);
      if (std::strcmp(outcome, "crash") == 0) std::abort();
      if (std::strcmp(outcome, "hang") == 0) pause();
      if (check == 0)
        std::printf("@ferry\tkind\tdevice=%d\tname=%s\n", device, kinds[device] == 'a' ? "amd" : "nvidia");
      std::printf("@ferry\tresult\tdevice=%d\tcheck=%zu\toutcome=%s\n", device, check, outcome);
    }
  std::puts("@ferry\tdone");
  _exit(0);
}
