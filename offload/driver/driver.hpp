// What OpenMP cannot tell about a device, asked of the vendor's driver. Drivers are loaded at run time, so that one
// library starts on any node.
#pragma once

#include "offload/backend.hpp"
#include "offload/omp/probe.hpp"
#include "offload/shared_library.hpp"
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
  /// The runtime keeps no entry for an array that the device reads in place.
  void* mapped(void* host) override {
    if (void* address = runtime_.mapped(host, number_)) return address;
    if (!host_addresses_) host_addresses_ = uses_host_addresses(number_);
    return *host_addresses_ ? host : nullptr;
  }
  bool runs_portable() const override { return true; }

 private:
  const TargetRuntime runtime_;
  int number_;
  std::optional<bool> host_addresses_;
};

/// OpenMP's device `number`, which holds the allocation at `address`; or null if it is not this vendor's.
std::unique_ptr<Backend> open_nvidia(int number, const void* address);
std::unique_ptr<Backend> open_amd(int number, const void* address);

/// The GPUs that a vendor's driver shows, whether or not OpenMP does.
struct Survey {
  std::vector<DeviceInfo> gpus;
  std::string problem;  ///< Why there are none.
  std::string pitfall;  ///< What may hide them from OpenMP.
};
Survey survey_nvidia();
Survey survey_amd();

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
