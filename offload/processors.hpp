// The processors that the job was given, which OMP_PROC_BIND hides from a thread's own mask.
#pragma once

#include <sched.h>

#include <ferry/error.hpp>

namespace ferry::internal {

/// Starts Ferry's OpenMP runtime, which counts the processors in the calling thread's mask. A caller's own runtime may
/// have bound that thread to one of them, so the mask is widened meanwhile.
void start_openmp();

FERRY_API cpu_set_t job_processors();

}  // namespace ferry::internal
