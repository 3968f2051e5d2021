// A backend owns a device: its memory, its queue and its kernels. Views hold the device's own 64-bit addresses.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "offload/pass.hpp"

namespace ferry {

/// A backend that runs no portable kernels has none of its own for a call.
struct NoKernel : Error {
  using Error::Error;
};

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

/// An array that other GPUs of the node can write while this one's kernels read it. Its life lies within its backend's.
struct PeerMemory {
  /// What another rank needs to reach it.
  struct Ticket {
    void* address;
    int runtime_number;
    std::array<char, 64> handle;
  };

  virtual ~PeerMemory() = default;
  /// Another rank's array, as this device sees it for as long as this one lasts. Throws Error.
  virtual void* open(const Ticket& theirs, bool of_this_process) = 0;

  Ticket ticket = {};
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual DeviceInfo info() const = 0;
  virtual int runtime_number() const { return -1; }
  /// Makes this the calling thread's device, until `leave` restores the caller's. Calls of the rest lie in between.
  virtual void enter() {}
  virtual void leave() noexcept {}

  virtual Index free_memory() = 0;
  /// Whether it is a GPU whose memory is the host's, as on an APU.
  virtual bool is_integrated() const { return false; }
  /// Whether it stands in for a GPU on the host's processors.
  virtual bool is_software() const { return false; }
  virtual Index largest_allocation() const { return INT64_MAX; }
  /// Null if there is no room.
  virtual void* allocate(Index bytes) = 0;
  virtual void release(void* address) = 0;
  /// From the host's memory or to it. False if that failed.
  virtual bool copy(void* to, const void* from, Index bytes, bool to_device) = 0;
  /// Sets a word to 1 while kernels run. Any thread may call it, without `enter`.
  virtual bool signal(std::uint32_t* word) {
    const std::uint32_t one = 1;
    return copy(word, &one, sizeof one, true);
  }
  /// Where OpenMP has mapped an address of the host; or null.
  virtual void* mapped(void* /*host*/) { return nullptr; }
  /// Whether the portable kernels can reach its memory. If not, its own also run under `Kernels::portable`.
  virtual bool runs_portable() const { return false; }
  /// Whether they can go on a stream. If not, libomptarget waits for each.
  virtual bool queues_portable() const { return false; }
  /// Then this puts the target regions of `launches` on it. With no stream, they are complete on return.
  virtual void queue_portable(std::optional<void*> /*stream*/, const std::function<void()>& /*launches*/) {}
  /// Whether NVIDIA's f64 matrix instruction is as fast here as f32 multiply-adds.
  virtual bool fast_f64() const { return false; }

  virtual void spin_while_waiting() {}
  /// Prepares for its kernels, or for the caller's stream. Throws Error if the vendor's runtime cannot serve them.
  virtual void attach_runtime(std::optional<void*> /*stream*/) {}
  virtual bool capturing(void* /*stream*/) { return false; }
  /// Lets queued kernels begin, if it holds them back.
  virtual void start() {}
  virtual void wait(void* /*stream*/) {}
  /// Lets queued kernels finish, where `release` would free their memory under them.
  virtual void wait_before_free() {}
  virtual bool has_graphs() const { return false; }
  /// Of what `calls` queues on the stream that it is given.
  virtual std::unique_ptr<Replay> capture(const std::function<void(void* stream)>& /*calls*/) { return nullptr; }

  /// Null if it has no such thing.
  virtual std::unique_ptr<PeerMemory> peer_memory(Index /*bytes*/) { return nullptr; }

  /// Whether its kernels have never run on such a device, so that each is checked on its first use.
  virtual bool untried() const { return false; }
  virtual std::unique_ptr<SideStream> open_side_stream() { return std::make_unique<SideStream>(); }

  KernelTable kernels;
  std::string why_no_kernels;
};

// The link-time seams: each library defines these once, and they differ in nothing else. They throw an Error that says
// why if the device cannot be used.

/// The host, or one of OpenMP's devices.
std::unique_ptr<Backend> open_backend(Device device, std::optional<void*> stream);
std::unique_ptr<Backend> open_vulkan(int number);
/// The usable ones of the best kind, by falling memory, and never one in software. Empty in a library without Vulkan.
std::vector<int> best_vulkan_devices();

/// Keeps a device current for the length of a scope.
class BackendScope {
 public:
  explicit BackendScope(Backend& backend) : backend_(backend) { backend_.enter(); }
  BackendScope(const BackendScope&) = delete;
  BackendScope& operator=(const BackendScope&) = delete;
  ~BackendScope() { backend_.leave(); }

 private:
  Backend& backend_;
};

}  // namespace ferry
