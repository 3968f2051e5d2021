// One spelling for the HIP and CUDA runtimes. HIP's own headers for NVIDIA do not compile with CUDA 13.
#pragma once

#include <ferry/error.hpp>
#include <ferry/types.hpp>

#include <cstdint>
#include <string>

#ifdef __CUDACC__
#include <cuda_runtime.h>
#define FERRY_RUNTIME(name) cuda##name
#else
#include <hip/hip_runtime.h>
#define FERRY_RUNTIME(name) hip##name
#endif

namespace ferry::hip {

using Stream = FERRY_RUNTIME(Stream_t);

inline void check(FERRY_RUNTIME(Error_t) status, const char* what) {
  if (status != FERRY_RUNTIME(Success))
    throw Error(std::string{"GPU: "} + what + " failed: " + FERRY_RUNTIME(GetErrorString)(status));
}

struct Shape {
  Index blocks;
  int threads;
  int shared_bytes = 0;  ///< For `dynamic_shared`.
  bool early = false;    ///< It may start before the kernel ahead of it ends, as it calls `begin_kernel`.
  int cluster = 1;       ///< Of blocks, on Hopper.
};

/// Queues a kernel that takes one struct. No blocks is no launch.
template <class Parameters>
void launch(const char* name, void (*kernel)(Parameters), Shape shape, void* stream, Parameters parameters) {
  if (shape.blocks == 0) return;
  if (shape.blocks > INT32_MAX) throw Error(std::string{name} + ": the problem is too large for one launch");
  const auto* function = reinterpret_cast<const void*>(kernel);
  void* arguments[] = {static_cast<void*>(&parameters)};
#ifdef __CUDACC__
  if (shape.shared_bytes > 48 << 10)
    check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes), name);
  cudaLaunchAttribute attributes[] = {{.id = cudaLaunchAttributeClusterDimension},
                                      {.id = cudaLaunchAttributeProgrammaticStreamSerialization}};
  attributes[0].val.clusterDim = {unsigned(shape.cluster), 1, 1};
  attributes[1].val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(unsigned(shape.blocks)),      dim3(shape.threads),
                                  std::size_t(shape.shared_bytes),   static_cast<Stream>(stream),
                                  attributes + (shape.cluster == 1), unsigned(shape.cluster > 1) + shape.early};
  check(cudaLaunchKernelExC(&config, function, arguments), name);
#else
  check(hipLaunchKernel(function, dim3(unsigned(shape.blocks)), dim3(shape.threads), arguments, shape.shared_bytes,
                        static_cast<Stream>(stream)),
        name);
#endif
}

}  // namespace ferry::hip
