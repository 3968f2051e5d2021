// What compilers, the loader and GPU runtimes say, and what each saying asks for.
#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

struct Saying {
  const char* words;  ///< Any of these, parted by '|'.
  const char* fix;
};

// The first that matches counts, so causes come before what they lead to.
constexpr Saying sayings[] = {
    // The machine
    {"No space left on device|Disk quota exceeded|Read-only file system|no temporary folder|unable to make temporary",
     "export TMPDIR=FOLDER  # one that exists, and has room"},
    {"Resource temporarily unavailable", "ulimit -u hard  # or end some of your processes"},
    {"Cannot allocate memory|std::bad_alloc|LLVM ERROR: out of memory|failed to map segment",
     "ulimit -v unlimited  # or ask the batch system for more of the host's memory"},
    {"version `GLIBCXX|version `CXXABI", "Put the lib64 folder of a newer GCC first in LD_LIBRARY_PATH."},
    {"version `GLIBC_", "Use a build for this system: this one needs a newer C library."},
    {"error while loading shared libraries", "Add the folder of the library that is named to LD_LIBRARY_PATH."},
    // The compiler
    {"unknown argument|unsupported option|invalid value", "Take the option that is named out of CXXFLAGS or LDFLAGS."},
    {"unsupported CUDA gpu architecture|unsupported HIP gpu architecture|invalid target ID|failed to deduce triple",
     "Use a newer clang: this one does not know the GPU."},
    {"ROCm device library", "Add --rocm-device-lib-path=ROCM/amdgcn/bitcode to CXXFLAGS."},
    {"Unknown attribute kind|Invalid record|Producer: 'LLVM",
     "The device libraries were made by a newer LLVM. Use the clang of that ROCm, or an older ROCm's bitcode."},
    {"Unsupported .version|is not defined for option 'gpu-name'|is supported by CUDA versions",
     "Add --cuda-path=CUDA to CXXFLAGS and CUDA/bin to PATH, for a toolkit that knows this GPU."},
    {"--cuda-path", "Add --cuda-path=CUDA to CXXFLAGS."},
    {"\"ptxas\" doesn't exist|'ptxas'|'nvlink'|\"nvlink\"", "Add the CUDA toolkit's bin folder to PATH."},
    {"\"ld.lld\" doesn't exist|\"lld\" doesn't exist|invalid linker name", "Install this LLVM's lld."},
    {"clang-linker-wrapper\" doesn't exist|clang-offload-packager\" doesn't exist",
     "Install this LLVM's offload tools (Debian: clang-tools)."},
    {"no library 'libomptarget-|ompdevice|-lomptarget.devicertl",
     "Use a clang that has the OpenMP device runtime for this GPU: scripts/build_llvm.sh builds one."},
    {"find -lomp|library -lomp", "export LDFLAGS=\"-L$(llvm-config --libdir) -Wl,-rpath,$(llvm-config --libdir)\""},
    {"-lstdc++|crtbegin", "Install g++, or add --gcc-toolchain=GCC to CXXFLAGS."},
    // The GPU's runtime
    {"uncorrectable ECC", "The GPU's memory has failed. Take the node out of service, and reset the GPU."},
    {"out of memory|HSA_STATUS_ERROR_OUT_OF_RESOURCES",
     "The GPU has no memory to spare. See what holds it, with nvidia-smi or amd-smi process."},
    {"busy or unavailable", "Another process holds a GPU that is in exclusive mode. Wait for it, or use MPS."},
    {"unsupported toolchain|device kernel image is invalid|no kernel image",
     "The driver cannot load this code. Build with a CUDA toolkit that is no newer than the driver."},
    {"HSA_STATUS_ERROR_INVALID_CODE_OBJECT|HSA_STATUS_ERROR_INVALID_ISA|HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS",
     "This ROCm cannot load the code object. Build with its own amdclang, and unset HSA_OVERRIDE_GFX_VERSION."},
};

}  // namespace

std::string advice(const Probe& probe, const std::string& otherwise) {
  for (const Saying& saying : sayings)
    for (const std::string& said : split(saying.words, '|'))
      if (contains(probe.log, said)) return saying.fix;
  return otherwise;
}

}  // namespace ferry::doctor
