#include <unistd.h>

#include <array>
#include <cstdint>
#include <limits>

#include "offload/driver/driver.hpp"
#include "offload/driver/graphs.hpp"
#include "offload/driver/hip_runtime.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

// Values and layouts of the HSA runtime's interface, which its ABI fixes.
constexpr int kName = 0, kWaveWidth = 6, kDeviceKind = 17, kGpuKind = 1;
constexpr int kComputeUnits = 0xA002, kPciId = 0xA006, kProductName = 0xA009, kPciDomain = 0xA00F;
constexpr int kMemoryAvailable = 0xA015, kMemoryProperties = 0xA114, kIsApu = 2;
constexpr int kIsaNameLength = 0, kIsaName = 1;

struct Handle {
  std::uint64_t handle;
};
using Agent = Handle;

struct PointerInfo {
  std::uint32_t size = sizeof(PointerInfo);
  int type = 0;  // 0 for memory that HSA does not know
  void *agent_address = nullptr, *host_address = nullptr;
  std::size_t bytes = 0;
  void* user_data = nullptr;
  Agent owner{};
};

class Hsa : public SharedLibrary {
 public:
  explicit Hsa(int flags) : SharedLibrary{{"libhsa-runtime64.so.1", "libhsa-runtime64.so"}, flags} {}

  template <class T>
  T get(Agent agent, int attribute, T otherwise = {}) const {
    T value{};
    return call("hsa_agent_get_info", agent, attribute, static_cast<void*>(&value)) == 0 ? value : otherwise;
  }

  DeviceInfo info(Agent agent) const {
    using Text = std::array<char, 65>;  // the runtime writes up to 64 bytes
    const auto id = get<std::uint32_t>(agent, kPciId);
    return {get<Text>(agent, kProductName).data(), get<Text>(agent, kName).data(),
            fmt::format("{:04x}:{:02x}:{:02x}.{}", get<std::uint32_t>(agent, kPciDomain), id >> 8 & 0xFF,
                        id >> 3 & 0x1F, id & 7),
            get<int>(agent, kComputeUnits), get<int>(agent, kWaveWidth)};
  }

  /// What one of the runtime's iterators visits.
  template <class... Owner>
  std::vector<Handle> list(const char* iterator, Owner... owner) const {
    std::vector<Handle> handles;
    const auto collect = [](Handle handle, void* to) {
      static_cast<std::vector<Handle>*>(to)->push_back(handle);
      return 0;
    };
    call(iterator, owner..., +collect, static_cast<void*>(&handles));
    return handles;
  }

  bool lists_generic_isa_last(Agent agent) const {
    const std::vector<Handle> isas = list("hsa_agent_iterate_isas", agent);
    std::uint32_t length = 0;
    if (isas.size() < 2 || call("hsa_isa_get_info_alt", isas.back(), kIsaNameLength, static_cast<void*>(&length)) != 0)
      return false;
    std::string name(length + 1, '\0');
    call("hsa_isa_get_info_alt", isas.back(), kIsaName, static_cast<void*>(name.data()));
    return name.find("-generic") != std::string::npos;
  }
};

// It is uncached, since a write from another GPU leaves this one's L2 as it was.
class AmdPeerMemory final : public PeerMemory {
 public:
  explicit AmdPeerMemory(const HipRuntime& hip) : hip_(hip) {}
  ~AmdPeerMemory() override {
    for (void* address : opened_) hip_.call("hipIpcCloseMemHandle", address);
    hip_.call("hipFree", ticket.address);
  }

  void allocate(Index bytes) {
    constexpr unsigned kUncached = 3;
    hip_.must("hipGetDevice", &ticket.runtime_number);
    hip_.must("hipExtMallocWithFlags", &ticket.address, std::size_t(bytes), kUncached);
    hip_.must("hipIpcGetMemHandle", &ticket.handle, ticket.address);
  }

  void* open(const Ticket& theirs, bool of_this_process) override {
    constexpr unsigned kEnablePeerAccess = 1;
    constexpr int kAlreadyEnabled = 704;
    if (!of_this_process) {
      void* address = nullptr;
      hip_.must("hipIpcOpenMemHandle", &address, theirs.handle, kEnablePeerAccess);
      return opened_.emplace_back(address);
    }
    if (theirs.runtime_number == ticket.runtime_number) return theirs.address;
    const int status = hip_.call("hipDeviceEnablePeerAccess", theirs.runtime_number, 0U);
    if (status != 0) hip_.call("hipGetLastError");  // or the caller's next check would find it
    if (status != 0 && status != kAlreadyEnabled) fail("GPU: hipDeviceEnablePeerAccess failed with status {}", status);
    return theirs.address;
  }

 private:
  HipRuntime hip_;
  std::vector<void*> opened_;
};

class Amd final : public OpenMpDevice {
 public:
  Amd(int number, const Hsa& hsa, Agent agent) : OpenMpDevice(number), hsa_(hsa), agent_(agent) {}

  DeviceInfo info() const override { return hsa_.info(agent_); }

  int runtime_number() const override { return hip_.device_at(info().pci_address); }

  // A runtime too old to tell leaves it to the allocation to fail.
  Index free_memory() override { return hsa_.get(agent_, kMemoryAvailable, std::numeric_limits<Index>::max()); }

  bool is_integrated() const override { return hsa_.get<std::uint64_t>(agent_, kMemoryProperties) & kIsApu; }

  void attach_runtime(std::optional<void*> stream) override {
    const int device = hip_.device_at(info().pci_address);
    if (const auto owner = stream ? hip_.device_of(*stream) : std::nullopt; owner && owner != device)
      fail("GPU: the stream belongs to HIP device {}, but this GPU, at {}, is HIP device {}", *owner,
           info().pci_address, device);
    hip_device_ = device;
  }

  void enter() override {
    if (hip_device_ < 0 || depth_++ > 0) return;
    hip_.must("hipGetDevice", &callers_device_);
    if (callers_device_ != hip_device_) hip_.must("hipSetDevice", hip_device_);
  }
  void leave() noexcept override {
    if (hip_device_ >= 0 && --depth_ == 0 && callers_device_ != hip_device_) hip_.call("hipSetDevice", callers_device_);
  }

  bool capturing(void* stream) override {
    int state = 0;
    hip_.must("hipStreamIsCapturing", stream, &state);
    return state != 0;
  }
  void wait(void* stream) override { hip_.must("hipStreamSynchronize", stream); }
  // For the device, as hipFree does, since the caller may have destroyed the stream by now.
  void wait_before_free() override { hip_.call("hipDeviceSynchronize"); }

  bool has_graphs() const override { return hip_.find<int()>("hipGraphInstantiateWithFlags"); }
  std::unique_ptr<Replay> capture(const std::function<void(void*)>& calls) override {
    return std::make_unique<CapturedGraph<HipRuntime>>(
        hip_,
        GraphFunctions{"hipStreamCreateWithFlags", "hipStreamDestroy", "hipStreamBeginCapture", "hipStreamEndCapture",
                       "hipGraphInstantiateWithFlags", "hipGraphDestroy", "hipGraphLaunch", "hipGraphExecDestroy"},
        calls);
  }

  std::unique_ptr<PeerMemory> peer_memory(Index bytes) override {
    auto memory = std::make_unique<AmdPeerMemory>(hip_);
    memory->allocate(bytes);
    return memory;
  }

  // An architecture is excepted here once a report from such a GPU has passed.
  bool untried() const override { return true; }
  std::unique_ptr<SideStream> open_side_stream() override { return hip_.open_side_stream(); }

 private:
  Hsa hsa_;
  Agent agent_;
  HipRuntime hip_;
  int hip_device_ = -1, callers_device_ = 0, depth_ = 0;  // scopes nest
};

}  // namespace

std::unique_ptr<Backend> open_amd(int number, const void* address) {
  const Hsa hsa{RTLD_NOLOAD};  // libomptarget has loaded it if the device is AMD's
  PointerInfo pointer;
  const int status = hsa.call("hsa_amd_pointer_info", address, &pointer, static_cast<void* (*)(std::size_t)>(nullptr),
                              static_cast<std::uint32_t*>(nullptr), static_cast<Agent**>(nullptr));
  if (status != 0 || pointer.type == 0 || hsa.get<int>(pointer.owner, kDeviceKind) != kGpuKind) return nullptr;
  return std::make_unique<Amd>(number, hsa, pointer.owner);
}

Survey survey_amd() {
  const Hsa hsa{0};
  if (const int status = hsa.call("hsa_init")) {
    if (access("/dev/kfd", F_OK) != 0 && access("/dev/dxg", F_OK) != 0) return {{}, "no AMD driver (/dev/kfd)"};
    if (!hsa) return {{}, "no ROCm runtime (libhsa-runtime64.so) on the library path"};
    return {{}, fmt::format("the ROCm runtime does not start (HSA error {:#x})", status)};
  }
  Survey survey;
  for (const Agent agent : hsa.list("hsa_iterate_agents")) {
    if (hsa.get<int>(agent, kDeviceKind) != kGpuKind) continue;
    survey.gpus.push_back(hsa.info(agent));
    if (hsa.lists_generic_isa_last(agent))
      survey.pitfall =
          "this ROCm also lists a generic ISA for it, which LLVM 19's libomptarget takes for the GPU's own (use the "
          "runtime of scripts/build_llvm.sh, amdclang, or LLVM 20 or later)";
  }
  hsa.call("hsa_shut_down");
  if (survey.gpus.empty()) survey.problem = "the ROCm runtime shows no device";
  return survey;
}

}  // namespace ferry
