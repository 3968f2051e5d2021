// A Vulkan device as a Backend.
#include <atomic>

#include "offload/text.hpp"
#include "offload/vulkan/queue.hpp"

namespace ferry {
namespace vulkan {
namespace {

// Opening a device takes tenths of a second, and so does making a pipeline. Contexts that exist together share both.
struct SharedGpu {
  explicit SharedGpu(int number) : gpu(number) {}

  static std::shared_ptr<SharedGpu> open(int number) {
    static std::mutex mutex;
    static std::map<int, std::weak_ptr<SharedGpu>> all;
    const std::scoped_lock lock{mutex};
    std::shared_ptr<SharedGpu> shared = all[number].lock();
    if (!shared || shared->has_failed) all[number] = shared = std::make_shared<SharedGpu>(number);
    return shared;
  }

  Gpu gpu;
  Pipelines pipelines{gpu};
  std::atomic<bool> has_failed = false;
};

// All that a context and its graphs hold of the driver's.
class Session {
 public:
  explicit Session(int number) : shared(SharedGpu::open(number)) {}

  // Work may be missing after a failure in the queue, so that one ends all later calls too.
  template <class Calls>
  auto guarded(const Calls& calls, bool uses_queue = true) {
    if (!failure_.empty()) throw Error{failure_};
    try {
      return calls();
    } catch (const vk::SystemError& error) {
      const auto result = vk::Result(error.code().value());
      const bool is_short =
          result == vk::Result::eErrorOutOfDeviceMemory || result == vk::Result::eErrorOutOfHostMemory;
      const std::string text = describe(is_short                                 ? "ran out of memory"
                                        : result == vk::Result::eErrorDeviceLost ? "was lost"
                                                                                 : "failed",
                                        error);
      if (uses_queue) failure_ = text, shared->has_failed = true;
      is_short ? throw OutOfMemory{text} : throw Error{text};
    } catch (const Error& error) {
      if (!queue.is_hung) throw;
      shared->has_failed = true;
      throw Error{failure_ = describe("hangs", error)};
    }
  }

  // Before anything of the driver's is destroyed. Under a queue that hangs, that could block for good.
  bool settle() noexcept {
    try {
      if (!queue.is_hung) queue.wait();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a lost device runs nothing
    }
    return !queue.is_hung;
  }

  const std::shared_ptr<SharedGpu> shared;
  const Gpu& gpu = shared->gpu;
  Memory memory{gpu};
  Queue queue{gpu, memory, shared->pipelines};

 private:
  std::string describe(const char* fate, const std::exception& cause) const {
    return fmt::format("the Vulkan device {} {} ({})", gpu.adapter.name, fate, cause.what());
  }

  std::string failure_;
};

class Recorded final : public Replay {
 public:
  Recorded(std::shared_ptr<Session> session, Queue::Recording recording)
      : session_(std::move(session)), recording_(std::move(recording)) {}
  ~Recorded() override {
    if (!session_->settle())
      for (vk::raii::CommandBuffer& commands : recording_) commands.release();
  }
  void launch(void*) override {
    session_->guarded([&] { session_->queue.replay(recording_); });
  }

 private:
  std::shared_ptr<Session> session_;
  Queue::Recording recording_;
};

class VulkanBackend final : public Dispatcher {
 public:
  explicit VulkanBackend(int number)
      : session_(new Session{number}, [](Session* session) { session->settle() ? delete session : void(); }) {
    kernels = list_kernels();
  }

  const Adapter& adapter() const override { return session_->gpu.adapter; }
  DeviceInfo info() const override {
    const Adapter& a = adapter();
    return {a.name, is_software() ? "vulkan-software" : "vulkan", a.pci_address, a.compute_units, a.subgroup};
  }
  bool is_integrated() const override { return adapter().kind == Adapter::Kind::integrated; }
  bool is_software() const override { return adapter().kind == Adapter::Kind::software; }
  bool untried() const override { return !is_software(); }

  Index largest_allocation() const override { return adapter().largest_allocation - kSlackBytes; }
  Index free_memory() override { return session_->memory.free_bytes(); }
  void* allocate(Index bytes) override {
    const Address address = session_->guarded([&] { return session_->memory.allocate(bytes); }, false);
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  void release(void* address) override {
    wait(nullptr);
    session_->memory.release(Address(address));
  }
  Index rest_of(Address address) const override { return session_->memory.find(address).rest; }
  bool copy(void* to, const void* from, Index bytes, bool to_device) override {
    session_->guarded([&] {
      to_device ? queue().upload(Address(to), static_cast<const std::byte*>(from), bytes)
                : queue().download(static_cast<std::byte*>(to), Address(from), bytes);
    });
    return true;
  }
  Address constant(std::span<const std::uint32_t> words) override {
    void*& address = constants_[words.data()];
    if (address) return Address(address);
    if (address = allocate(Index(words.size_bytes())); !address)
      throw OutOfMemory{"out of memory on the " + adapter().name};
    return copy(address, words.data(), Index(words.size_bytes()), true), Address(address);
  }
  // Only a resident step would read it.
  bool signal(std::uint32_t*) override { return true; }

  void spin_while_waiting() override { queue().spins = !is_software(); }
  void dispatch(const Dispatch& dispatch) override {
    session_->guarded([&] { queue().add(dispatch); });
  }
  void start() override {
    session_->guarded([&] { queue().start(); });
  }
  void wait(void*) override {
    session_->guarded([&] { queue().wait(); });
  }
  bool capturing(void*) override { return queue().is_capturing(); }
  bool has_graphs() const override { return true; }
  std::unique_ptr<Replay> capture(const std::function<void(void*)>& calls) override {
    return std::make_unique<Recorded>(session_,
                                      session_->guarded([&] { return queue().capture([&] { calls(this); }); }));
  }

 private:
  Queue& queue() { return session_->queue; }

  std::shared_ptr<Session> session_;
  std::map<const void*, void*> constants_;
};

}  // namespace

Gpu::Gpu(int number) {
  if (const Index count = std::ssize(instance.devices); number < 0 || number >= count)
    fail("the Vulkan loader shows {} device{}, numbered from 0", count, count > 1 ? "s" : "");
  physical = instance.devices[number];
  adapter = adapter_of(physical);
  if (!adapter.lacks.empty()) fail("the {} lacks {}", adapter.name, adapter.lacks);
  device = open_device(physical, adapter, family);
}

}  // namespace vulkan

std::unique_ptr<Backend> open_vulkan(int number) {
  try {
    return std::make_unique<vulkan::VulkanBackend>(number);
  } catch (const std::runtime_error& error) {
    fail("vulkan:{} is not available: {}", number, error.what());
  }
}

std::vector<int> best_vulkan_devices() {
  using vulkan::Adapter;
  const std::vector<Adapter> all = vulkan::survey();
  const auto kind = [](const Adapter& one) { return one.lacks.empty() ? one.kind : Adapter::Kind::software; };
  const Adapter::Kind best = kind(std::ranges::max(all, {}, kind));
  std::vector<int> numbers;
  std::string reasons;
  for (int number = 0; number < std::ssize(all); ++number) {
    const Adapter& one = all[number];
    if (kind(one) == best) numbers.push_back(number);
    reasons += fmt::format("{}vulkan:{} ({}) {}", number > 0 ? "; " : "", number, one.name,
                           one.kind == Adapter::Kind::software ? "runs in software" : "lacks " + one.lacks);
  }
  if (best == Adapter::Kind::software) throw Error{reasons};
  std::ranges::sort(numbers, {}, [&](int number) { return std::pair{-all[number].memory_bytes, number}; });
  return numbers;
}

}  // namespace ferry
