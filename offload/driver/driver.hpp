// What OpenMP cannot tell about a device, asked of the vendor's driver. Drivers are loaded at run time, so that one
// library starts on any node.
#pragma once

#include <ferry/device.hpp>

#include <dlfcn.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace ferry {

/// While it lasts, the calling thread can launch on `stream` and wait for it, even if another stream is being captured.
struct SideStream {
  virtual ~SideStream() = default;
  std::optional<void*> stream;
};

/// A captured graph.
struct Replay {
  virtual ~Replay() = default;
  virtual void launch(void* stream) = 0;
};

class Driver {
 public:
  virtual ~Driver() = default;
  virtual DeviceInfo info() const = 0;
  virtual Index free_memory() = 0;
  virtual int runtime_number() const { return -1; }
  virtual void spin_while_waiting() {}
  /// Prepares for tuned kernels, or for the caller's stream. Throws Error if the vendor's runtime cannot serve them.
  virtual void attach_runtime(std::optional<void*> /*stream*/) {}
  /// Makes this the calling thread's GPU in the vendor's runtime, until `leave` restores the caller's.
  virtual void enter() {}
  virtual void leave() noexcept {}
  virtual bool capturing(void* /*stream*/) { return false; }
  virtual void wait(void* /*stream*/) {}
  /// Lets queued kernels finish, where OpenMP would free their memory under them.
  virtual void wait_before_free() {}

  virtual bool has_graphs() const { return false; }
  /// Of what `calls` queues on the stream that it is given.
  virtual std::unique_ptr<Replay> capture(const std::function<void(void* stream)>& /*calls*/) { return nullptr; }

  /// Whether the tuned kernels have never run on such a GPU, so that each is checked on its first use.
  virtual bool untried() const { return false; }
  virtual std::unique_ptr<SideStream> open_side_stream() { return std::make_unique<SideStream>(); }
};

std::unique_ptr<Driver> host_driver();

/// The GPU that holds the allocation at `address`, or null if it is not this vendor's.
std::unique_ptr<Driver> nvidia_driver(const void* address);
std::unique_ptr<Driver> amd_driver(const void* address);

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
