#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <unordered_map>

#include "offload/driver/graphs.hpp"
#include "offload/omp/regions.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

// Values of the CUDA driver interface, which its ABI fixes.
constexpr int kMultiprocessorCount = 16, kCapabilityMajor = 75, kCapabilityMinor = 76, kPointerDeviceOrdinal = 9;
constexpr unsigned kScheduleSpin = 1, kScheduleMask = 7;
constexpr std::uintptr_t kParameters = 1, kParameterBytes = 2;
void* const kStreamOfThread = reinterpret_cast<void*>(2);  // NOLINT(performance-no-int-to-ptr)

class Cuda : public SharedLibrary {
 public:
  Cuda() : SharedLibrary{"libcuda.so.1"} {}

  std::string explain(int status) const {
    const char* text = nullptr;
    call("cuGetErrorString", status, &text);
    return text ? text : fmt::format("error {}", status);
  }

  template <class... Arguments>
  void must(const char* name, Arguments... arguments) const {
    if (const int status = call(name, arguments...)) fail("GPU: {} failed: {}", name, explain(status));
  }

  int device(int ordinal) const {
    int handle = 0;
    must("cuDeviceGet", &handle, ordinal);
    return handle;
  }

  DeviceInfo info(int device) const {
    const auto attribute = [&](int which) {
      int value = 0;
      must("cuDeviceGetAttribute", &value, which, device);
      return value;
    };
    std::array<char, 256> name{}, address{};
    must("cuDeviceGetName", name.data(), int(name.size() - 1), device);
    must("cuDeviceGetPCIBusId", address.data(), int(address.size() - 1), device);
    for (char& c : address) c = c >= 'A' && c <= 'F' ? char(c - 'A' + 'a') : c;  // as Linux spells it
    return {name.data(), fmt::format("sm_{}{}", attribute(kCapabilityMajor), attribute(kCapabilityMinor)),
            address.data(), attribute(kMultiprocessorCount), 32};
  }
};

// The portable kernels, loaded once more beside libomptarget's copy, which it gives no handle to. Like that one, this
// lasts as long as the process. Null if no image fits the current device.
void* portable_module(const Cuda& cuda, int ordinal) {
  constexpr std::size_t kMachineByte = 18;
  constexpr unsigned char kCudaMachine = 190;
  static std::mutex mutex;
  static std::map<int, void*> modules;
  const std::lock_guard lock{mutex};
  void*& module = modules[ordinal];
  for (const std::string_view image : regions::images())
    if (!module && static_cast<unsigned char>(image.at(kMachineByte)) == kCudaMachine &&
        cuda.call("cuModuleLoadData", &module, image.data()) != 0)
      module = nullptr;
  return module;
}

class NvidiaPeerMemory final : public PeerMemory {
 public:
  NvidiaPeerMemory(Backend& gpu, const Cuda& cuda) : gpu_(gpu), cuda_(cuda) {}
  ~NvidiaPeerMemory() override {
    try {
      const BackendScope scope{gpu_};
      for (void* address : opened_) cuda_.call("cuIpcCloseMemHandle", address);
      cuda_.call("cuMemFree_v2", ticket.address);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a GPU that has failed has lost its memory anyway
    }
  }

  void allocate(Index bytes) {
    cuda_.must("cuMemAlloc_v2", &ticket.address, std::size_t(bytes));
    cuda_.must("cuIpcGetMemHandle", &ticket.handle, ticket.address);
    ticket.runtime_number = gpu_.runtime_number();
  }

  void* open(const Ticket& theirs, bool of_this_process) override {
    constexpr int kPointerContext = 1, kAlreadyEnabled = 704;
    constexpr unsigned kEnablePeerAccess = 1;
    void* handle = nullptr;
    if (!of_this_process) {
      cuda_.must("cuIpcOpenMemHandle_v2", &handle, theirs.handle, kEnablePeerAccess);
      return opened_.emplace_back(handle);
    }
    if (theirs.runtime_number == ticket.runtime_number) return theirs.address;
    cuda_.must("cuPointerGetAttribute", static_cast<void*>(&handle), kPointerContext, theirs.address);
    if (const int status = cuda_.call("cuCtxEnablePeerAccess", handle, 0U); status != 0 && status != kAlreadyEnabled)
      fail("GPU: cuCtxEnablePeerAccess failed: {}", cuda_.explain(status));
    return theirs.address;
  }

 private:
  Backend& gpu_;
  Cuda cuda_;
  std::vector<void*> opened_;
};

class Nvidia final : public OpenMpDevice {
 public:
  Nvidia(int number, const Cuda& cuda, int ordinal)
      : OpenMpDevice(number), cuda_(cuda), ordinal_(ordinal), device_(cuda.device(ordinal)) {
    if (!push_ || !pop_) fail("GPU: the NVIDIA driver is too old");
    // libomptarget and the CUDA runtime both work in the primary context.
    cuda_.must("cuDevicePrimaryCtxRetain", &context_, device_);
    const BackendScope scope{*this};
    module_ = portable_module(cuda_, ordinal_);
  }
  ~Nvidia() override { cuda_.call("cuDevicePrimaryCtxRelease_v2", device_); }

  DeviceInfo info() const override { return cuda_.info(device_); }

  // By name, since the H20 and H800 have the same architecture with most of their f64 taken away.
  bool fast_f64() const override {
    const DeviceInfo gpu = info();
    const auto named = [&](const char* name) { return gpu.name.find(name) != std::string::npos; };
    return (gpu.architecture == "sm_80" && named("A100")) ||
           (gpu.architecture == "sm_90" && (named("H100") || named("H200")));
  }

  int runtime_number() const override { return ordinal_; }

  Index free_memory() override {
    std::size_t free = 0, total = 0;
    cuda_.must("cuMemGetInfo_v2", &free, &total);
    return Index(free);
  }

  // libomptarget copies on a stream of its own, which waits for no other.
  bool signal(std::uint32_t* word) override {
    const NvidiaContextKeeper keeper;
    return Backend::signal(word);
  }

  void spin_while_waiting() override {
    unsigned flags = 0;
    int active = 0;
    cuda_.must("cuDevicePrimaryCtxGetState", device_, &flags, &active);
    cuda_.must("cuDevicePrimaryCtxSetFlags_v2", device_, (flags & ~kScheduleMask) | kScheduleSpin);
  }

  // libomptarget replaces the top of the thread's context stack, so it is given an entry of its own to replace.
  void enter() override {
    if (const int status = push_(context_)) fail("GPU: cannot use the device: {}", cuda_.explain(status));
  }
  void leave() noexcept override {
    void* popped = nullptr;
    pop_(&popped);
  }

  bool capturing(void* stream) override {
    int state = 0;
    cuda_.must("cuStreamIsCapturing", stream, &state);
    return state != 0;
  }
  void wait(void* stream) override { cuda_.must("cuStreamSynchronize", stream); }

  bool queues_portable() const override { return module_ && launch_; }
  void queue_portable(std::optional<void*> stream, const std::function<void()>& launches) override {
    Queue queue{*this, stream.value_or(kStreamOfThread)};
    launches();
    if (!stream) wait(queue.stream);
    if (queue.failure) std::rethrow_exception(queue.failure);
  }

  bool has_graphs() const override { return true; }
  std::unique_ptr<Replay> capture(const std::function<void(void*)>& calls) override {
    return std::make_unique<CapturedGraph<Cuda>>(
        cuda_,
        GraphFunctions{"cuStreamCreate", "cuStreamDestroy_v2", "cuStreamBeginCapture_v2", "cuStreamEndCapture",
                       "cuGraphInstantiateWithFlags", "cuGraphDestroy", "cuGraphLaunch", "cuGraphExecDestroy"},
        calls);
  }

  std::unique_ptr<PeerMemory> peer_memory(Index bytes) override {
    auto memory = std::make_unique<NvidiaPeerMemory>(*this, cuda_);
    memory->allocate(bytes);
    return memory;
  }

 private:
  struct Queue final : regions::Taker {
    Queue(Nvidia& gpu, void* stream) : gpu(gpu), stream(stream) {}
    void take(const regions::Launch& launch) override {
      void*& function = gpu.functions_[launch.region];
      if (!function) gpu.cuda_.must("cuModuleGetFunction", &function, gpu.module_, regions::name_of(launch.region));
      std::size_t bytes = launch.parameters.size_bytes();
      const std::uintptr_t extra[] = {kParameters, std::uintptr_t(launch.parameters.data()), kParameterBytes,
                                      std::uintptr_t(&bytes), 0};
      if (const int status = gpu.launch_(function, launch.teams, 1, 1, launch.threads, 1, 1, 0, stream, nullptr, extra))
        fail("GPU: launching a kernel failed: {}", gpu.cuda_.explain(status));
    }
    Nvidia& gpu;
    void* stream;
  };
  using LaunchKernel = int(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
                           const std::uintptr_t*);

  Cuda cuda_;
  int ordinal_, device_;
  void *context_ = nullptr, *module_ = nullptr;
  std::unordered_map<const void*, void*> functions_;  // by region
  LaunchKernel* launch_ = cuda_.find<LaunchKernel>("cuLaunchKernel");
  int (*push_)(void*) = cuda_.find<int(void*)>("cuCtxPushCurrent_v2");
  int (*pop_)(void**) = cuda_.find<int(void**)>("cuCtxPopCurrent_v2");
};

}  // namespace

std::unique_ptr<Backend> open_nvidia(int number, const void* address) {
  const Cuda cuda;
  int ordinal = -1;
  const int status =
      cuda.call("cuPointerGetAttribute", static_cast<void*>(&ordinal), kPointerDeviceOrdinal, std::uintptr_t(address));
  return status == 0 && ordinal >= 0 ? std::make_unique<Nvidia>(number, cuda, ordinal) : nullptr;
}

Survey survey_nvidia() {
  const Cuda cuda;
  if (!cuda) return {{}, "no NVIDIA driver (libcuda.so.1)"};
  int count = 0;
  if (const int status = cuda.call("cuInit", 0U)) return {{}, "the NVIDIA driver says: " + cuda.explain(status)};
  cuda.must("cuDeviceGetCount", &count);
  Survey survey{{}, count == 0 ? "the NVIDIA driver shows no device" : ""};
  for (int i = 0; i < count; ++i) survey.gpus.push_back(cuda.info(cuda.device(i)));
  return survey;
}

}  // namespace ferry
