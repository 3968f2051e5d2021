// For a kernel that loops over many bodies, and includes this first. LLVM would work out all that they derive from the
// thread's index ahead of the loop, and spill it. So each use of the index is hidden from it.
#pragma once

#include "offload/hip/runtime.hpp"

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
namespace ferry::tile {

struct ThreadIndex {
  unsigned x;
};

__device__ __forceinline__ ThreadIndex fresh_index() {
  unsigned x = threadIdx.x;
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(x));
#else
  asm volatile("" : "+v"(x));
#endif
  __builtin_assume(x < 1024);
  return {x};
}

}  // namespace ferry::tile

#define threadIdx ferry::tile::fresh_index()
#endif
