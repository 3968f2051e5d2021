// Takes the place of CUDA's header.
#pragma once

#include "tests/emulator/include/runtime.hpp"

using cudaError_t = ferry::emulator::Status;
using cudaStream_t = void*;
using cudaPointerAttributes = ferry::emulator::PointerAttributes;

constexpr cudaError_t cudaSuccess = nullptr;
inline const char* cudaGetErrorString(cudaError_t status) { return status; }

enum {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaLaunchAttributeClusterDimension,
  cudaLaunchAttributeProgrammaticStreamSerialization
};

struct cudaLaunchAttribute {
  int id;
  struct {
    int programmaticStreamSerializationAllowed;
    struct {
      unsigned x, y, z;
    } clusterDim;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

#define cudaDeviceSynchronize ferry::emulator::succeed
#define cudaFuncSetAttribute ferry::emulator::succeed
#define cudaPointerGetAttributes ferry::emulator::succeed
#define cudaSetDevice ferry::emulator::succeed
// The real runtime knows each kernel's type from the compiler. This one takes it from hip::launch.
#define cudaLaunchKernel ferry::emulator::launch<Parameters>
#define cudaLaunchKernelExC(config, function, arguments) \
  cudaLaunchKernel(function, (config)->gridDim, (config)->blockDim, arguments, (config)->dynamicSmemBytes, nullptr)
