#include "offload/vulkan/queue.hpp"

#include <chrono>
#include <cmath>
#include <cstring>

#include "offload/replaced.hpp"
#include "offload/text.hpp"

namespace ferry::vulkan {
namespace {

using namespace std::chrono_literals;
using Stage = vk::PipelineStageFlagBits;
using Use = vk::AccessFlagBits;

constexpr Index kStagingBytes = 16 << 20;
// Of one submission, for each compute unit: some tens of milliseconds. Drivers reset a GPU after seconds.
constexpr double kWorkOfAUnit = 0x1p33;
// The device runs these while the host records more.
constexpr Index kPiecesAtOnce = 96;
constexpr auto kPatience = 120s;
constexpr auto kLongestSpin = 100ms;

void barrier(const vk::raii::CommandBuffer& commands, vk::PipelineStageFlags before, vk::AccessFlags written,
             vk::PipelineStageFlags after, vk::AccessFlags used) {
  commands.pipelineBarrier(before, after, {}, vk::MemoryBarrier{.srcAccessMask = written, .dstAccessMask = used}, {},
                           {});
}

}  // namespace

Queue::Queue(const Gpu& gpu, const Memory& memory, Pipelines& pipelines)
    : gpu_(gpu),
      memory_(memory),
      pipelines_(pipelines),
      most_groups_(gpu.physical.getProperties().limits.maxComputeWorkGroupCount[0]),
      most_work_(kWorkOfAUnit * gpu.adapter.compute_units),
      queue_(gpu.device.getQueue(gpu.family, 0)),
      pool_(gpu.device.createCommandPool({.queueFamilyIndex = gpu.family})),
      staging_(memory.allocate_staging(kStagingBytes)),
      staged_(static_cast<std::byte*>(staging_.memory.mapMemory(0, vk::WholeSize))) {
  const vk::SemaphoreTypeCreateInfo timeline{.semaphoreType = vk::SemaphoreType::eTimeline};
  finished_ = gpu.device.createSemaphore({.pNext = &timeline});
}

// A dispatch is cut into runs of its workgroups.
void Queue::add(const Dispatch& dispatch) {
  const vk::Pipeline pipeline = pipelines_.get(dispatch.shader, dispatch.constants);
  const Index each =
      lesser(ceil_div(dispatch.groups, greater<Index>(Index(std::ceil(dispatch.work / most_work_)), 1)), most_groups_);
  std::vector<Piece>* level = nullptr;
  for (Index first = 0; first < dispatch.groups; first += each) {
    const Index groups = lesser(each, dispatch.groups - first);
    const double work = dispatch.work * double(groups) / double(dispatch.groups);
    if (work_ + work > most_work_ || (pieces_ >= kPiecesAtOnce && !captured_)) start(), level = nullptr;
    if (!level) level = &schedule_.level_for(dispatch.accesses);
    const Preamble preamble{first, dispatch.spare_word};
    std::vector<std::byte> pushed(sizeof preamble + dispatch.arguments.size());
    std::memcpy(pushed.data(), &preamble, sizeof preamble);
    std::ranges::copy(dispatch.arguments, pushed.begin() + sizeof preamble);
    level->push_back({pipeline, std::uint32_t(groups), std::move(pushed)});
    work_ += work, ++pieces_;
  }
}

vk::raii::CommandBuffer Queue::begin(vk::CommandBufferUsageFlags usage) const {
  vk::raii::CommandBuffer commands =
      std::move(gpu_.device.allocateCommandBuffers({.commandPool = pool_, .commandBufferCount = 1})[0]);
  commands.begin({.flags = usage});
  const auto stages = Stage::eComputeShader | Stage::eTransfer;
  barrier(commands, stages, Use::eMemoryWrite, stages, Use::eMemoryRead | Use::eMemoryWrite);
  return commands;
}

// The validation layers cannot see accesses through addresses. So a level is recorded from its end, and a dependency
// that a kernel has not declared gives a wrong result even on a driver that runs one dispatch at a time.
void Queue::start() {
  const auto levels = std::exchange(schedule_.levels, {});
  work_ = 0, pieces_ = 0;
  if (levels.empty()) return;
  vk::raii::CommandBuffer commands = begin(captured_ ? vk::CommandBufferUsageFlagBits::eSimultaneousUse
                                                     : vk::CommandBufferUsageFlagBits::eOneTimeSubmit);
  for (const auto& level : levels) {
    if (&level != levels.data())
      barrier(commands, Stage::eComputeShader, Use::eShaderWrite, Stage::eComputeShader,
              Use::eShaderRead | Use::eShaderWrite);
    for (auto piece = level.items.rbegin(); piece != level.items.rend(); ++piece) {
      commands.bindPipeline(vk::PipelineBindPoint::eCompute, piece->pipeline);
      commands.pushConstants<std::byte>(pipelines_.layout(), vk::ShaderStageFlagBits::eCompute, 0, piece->pushed);
      commands.dispatch(piece->groups, 1, 1);
    }
  }
  commands.end();
  captured_ ? captured_->push_back(std::move(commands)) : submit_once(std::move(commands));
}

void Queue::submit(vk::CommandBuffer commands) {
  const std::uint64_t number = submitted_ + 1;
  const vk::TimelineSemaphoreSubmitInfo value{.signalSemaphoreValueCount = 1, .pSignalSemaphoreValues = &number};
  const std::scoped_lock lock{gpu_.submitting};
  queue_.submit(vk::SubmitInfo{.pNext = &value,
                               .commandBufferCount = 1,
                               .pCommandBuffers = &commands,
                               .signalSemaphoreCount = 1,
                               .pSignalSemaphores = &*finished_});
  submitted_ = number;
}

void Queue::submit_once(vk::raii::CommandBuffer commands) {
  submit(commands);
  running_.emplace_back(submitted_, std::move(commands));
  for (const std::uint64_t done = finished_.getCounterValue(); !running_.empty() && running_.front().first <= done;)
    running_.pop_front();
}

void Queue::wait() {
  if (!captured_) start();
  if (awaited_ == submitted_) return;
  const auto end_of_spin = std::chrono::steady_clock::now() + (spins ? kLongestSpin : 0ms);
  std::uint64_t done = finished_.getCounterValue();
  while (done < submitted_ && std::chrono::steady_clock::now() < end_of_spin) done = finished_.getCounterValue();
  const vk::SemaphoreWaitInfo all{.semaphoreCount = 1, .pSemaphores = &*finished_, .pValues = &submitted_};
  while (gpu_.device.waitSemaphores(all, std::chrono::nanoseconds{kPatience}.count()) == vk::Result::eTimeout) {
    const std::uint64_t before = std::exchange(done, finished_.getCounterValue());
    if (is_hung = done == before; is_hung) fail("it has finished no work for {} s", kPatience.count());
  }
  running_.clear();
  awaited_ = submitted_, staged_bytes_ = 0;
}

// Gives a place for so many bytes.
Index Queue::stage(Index bytes) {
  if (staged_bytes_ + bytes > kStagingBytes) wait();
  return std::exchange(staged_bytes_, round_up(staged_bytes_ + bytes, 256));
}

void Queue::copy(vk::Buffer to, Index to_offset, vk::Buffer from, Index from_offset, Index bytes) {
  if (!captured_) start();
  vk::raii::CommandBuffer commands = begin(vk::CommandBufferUsageFlagBits::eOneTimeSubmit);
  commands.copyBuffer(from, to,
                      vk::BufferCopy{vk::DeviceSize(from_offset), vk::DeviceSize(to_offset), vk::DeviceSize(bytes)});
  barrier(commands, Stage::eTransfer, Use::eTransferWrite, Stage::eHost, Use::eHostRead);
  commands.end();
  submit_once(std::move(commands));
}

void Queue::upload(Address to, const std::byte* from, Index bytes) {
  const Memory::Place place = memory_.find(to);
  for (Index done = 0; done < bytes; done += kStagingBytes / 4) {
    const Index count = lesser(kStagingBytes / 4, bytes - done), at = stage(count);
    std::memcpy(staged_ + at, from + done, count);
    copy(place.buffer, place.offset + done, staging_.buffer, at, count);
  }
}

void Queue::download(std::byte* to, Address from, Index bytes) {
  const Memory::Place place = memory_.find(from);
  for (Index done = 0; done < bytes; done += kStagingBytes) {
    const Index count = lesser(kStagingBytes, bytes - done), at = stage(count);
    copy(staging_.buffer, at, place.buffer, place.offset + done, count);
    wait();
    std::memcpy(to + done, staged_ + at, count);
  }
}

Queue::Recording Queue::capture(const std::function<void()>& calls) {
  start();
  Recording recording;
  const Replaced capturing{captured_, &recording};
  try {
    calls();
  } catch (...) {
    schedule_.levels.clear();
    throw;
  }
  start();
  return recording;
}

void Queue::replay(const Recording& recording) {
  start();
  for (const vk::raii::CommandBuffer& commands : recording) submit(commands);
}

}  // namespace ferry::vulkan
