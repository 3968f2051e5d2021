// Recording, submitting and waiting. Each command buffer follows all that was submitted before it.
#pragma once

#include <deque>
#include <functional>

#include "offload/vulkan/memory.hpp"
#include "offload/vulkan/pipelines.hpp"

namespace ferry::vulkan {

class Queue {
 public:
  using Recording = std::vector<vk::raii::CommandBuffer>;

  Queue(const Gpu& gpu, const Memory& memory, Pipelines& pipelines);

  void add(const Dispatch& dispatch);
  /// Submits what has been added.
  void start();
  /// Throws Error if the device does not get on.
  void wait();
  /// An upload is only queued, but has read all of `from` on return.
  void upload(Address to, const std::byte* from, Index bytes);
  void download(std::byte* to, Address from, Index bytes);

  /// What `calls` adds, for `replay`. It must outlast that.
  Recording capture(const std::function<void()>& calls);
  void replay(const Recording& recording);
  bool is_capturing() const { return captured_ != nullptr; }

  bool spins = false;
  bool is_hung = false;

 private:
  struct Piece {
    vk::Pipeline pipeline;
    std::uint32_t groups;
    std::vector<std::byte> pushed;
  };

  vk::raii::CommandBuffer begin(vk::CommandBufferUsageFlags usage) const;
  void submit(vk::CommandBuffer commands);
  void submit_once(vk::raii::CommandBuffer commands);
  void copy(vk::Buffer to, Index to_offset, vk::Buffer from, Index from_offset, Index bytes);
  Index stage(Index bytes);

  const Gpu& gpu_;
  const Memory& memory_;
  Pipelines& pipelines_;
  const Index most_groups_;
  const double most_work_;
  vk::raii::Queue queue_;
  vk::raii::CommandPool pool_;
  vk::raii::Semaphore finished_ = nullptr;  // counts submissions
  Allocation staging_;
  std::byte* staged_;
  Index staged_bytes_ = 0;
  std::uint64_t submitted_ = 0, awaited_ = 0;
  std::deque<std::pair<std::uint64_t, vk::raii::CommandBuffer>> running_;
  Schedule<Piece> schedule_;
  Index pieces_ = 0;
  double work_ = 0;
  Recording* captured_ = nullptr;
};

}  // namespace ferry::vulkan
