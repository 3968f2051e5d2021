// What OpenMP cannot tell about a device, asked of the vendor's driver. Drivers are loaded at run time, so that one
// library starts on any node.
#pragma once

#include <dlfcn.h>

#include "offload/backend.hpp"
#include "offload/target_runtime.hpp"

namespace ferry {

/// A device that OpenMP owns, and whose memory libomptarget serves. A vendor's driver does the rest.
class OpenMpDevice : public Backend {
 public:
  explicit OpenMpDevice(int number) : number_(number) {}

  /// The free memory is asked about first, since libomptarget prints when it fails.
  void* allocate(Index bytes) override { return bytes <= free_memory() ? runtime_.allocate(bytes, number_) : nullptr; }
  void release(void* address) override { runtime_.release(address, number_); }
  bool copy(void* to, const void* from, Index bytes, bool to_device) override {
    const int host = runtime_.device_count();
    return runtime_.copy(to, from, bytes, 0, 0, to_device ? number_ : host, to_device ? host : number_) == 0;
  }
  void* mapped(void* host) override { return runtime_.mapped(host, number_); }
  bool runs_portable() const override { return true; }

 private:
  const TargetRuntime runtime_;
  int number_;
};

/// OpenMP's device `number`, which holds the allocation at `address`; or null if it is not this vendor's.
std::unique_ptr<Backend> open_nvidia(int number, const void* address);
std::unique_ptr<Backend> open_amd(int number, const void* address);

/// The GPUs that a vendor's driver shows, whether or not OpenMP does.
struct Survey {
  std::vector<DeviceInfo> gpus;
  std::string problem;  ///< Why there are none.
};
Survey survey_nvidia();
Survey survey_amd();

/// A shared library that is opened by name and never closed, as GPU drivers do not survive unloading.
class SharedLibrary {
 public:
  explicit SharedLibrary(std::initializer_list<const char*> names, int flags = 0) {
    for (const char* name : names)
      if (!handle_) handle_ = dlopen(name, RTLD_NOW | RTLD_NODELETE | flags);
  }
  explicit operator bool() const { return handle_ != nullptr; }

  /// Null if the library or the function is missing.
  template <class Signature>
  Signature* find(const char* name) const {
    return handle_ ? reinterpret_cast<Signature*>(dlsym(handle_, name)) : nullptr;
  }

  /// Calls a C function that returns a status. The arguments must have its parameters' exact types.
  /// A missing function gives the status -1.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    auto* function = find<int(Arguments...)>(name);
    return function ? function(arguments...) : -1;
  }

 private:
  void* handle_ = nullptr;
};

/// Restores the thread's CUDA context, if it has one, at the end of a scope. libomptarget changes it at every call.
class NvidiaContextKeeper {
 public:
  NvidiaContextKeeper() { cuda_.call("cuCtxGetCurrent", &context_); }
  NvidiaContextKeeper(const NvidiaContextKeeper&) = delete;
  NvidiaContextKeeper& operator=(const NvidiaContextKeeper&) = delete;
  ~NvidiaContextKeeper() { cuda_.call("cuCtxSetCurrent", context_); }

 private:
  SharedLibrary cuda_{{"libcuda.so.1"}, RTLD_NOLOAD};
  void* context_ = nullptr;
};

}  // namespace ferry
