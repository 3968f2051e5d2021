// Included by the emulator's copy of offload/omp/wave.hpp. It sends a portable kernel's calls of GCC's OpenMP runtime
// to core/openmp.cpp.
#pragma once

#include <cstdint>

#include "tests/emulator/core/emulator.hpp"
#include "tests/emulator/models/lanes.hpp"

#define ompx_attribute(attribute)

// The compiler makes these calls itself, so no macro can rename them.
asm(R"(
  .set GOMP_teams4, ferry_emulated_teams
  .set GOMP_parallel, ferry_emulated_parallel
  .set GOMP_barrier, ferry_emulated_barrier
  .set omp_get_num_threads, ferry_emulated_thread_count
  .set omp_get_thread_num, ferry_emulated_thread_index
)");
