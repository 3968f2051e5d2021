#pragma once

#include <ferry/context.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace ferry {

/// The ranks that share a model, and their collectives. <ferry/mpi.hpp> makes one of an MPI communicator; derive from
/// it to use something else. All ranks make the same calls in the same order.
class FERRY_API Group {
 public:
  Group() = default;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Replaces each value, in host memory, by the least that any rank has there.
  virtual void least(std::span<Index> values) = 0;
  /// In host memory.
  virtual void broadcast(std::span<std::byte> bytes, int root) = 0;
  /// Replaces each of these contiguous f32 values, in the context's memory, by its sum over the ranks. They are
  /// complete on entry, and must be on return. An NVIDIA GPU's context is current. If it throws, it must still have
  /// taken part.
  virtual void sum(Context& ctx, View values) = 0;

  /// Whether decode steps may bypass `sum`: a graph by NCCL or RCCL, and a resident step by writing to the other GPUs'
  /// memory. If any rank says no, none does.
  virtual bool allows_links() const { return true; }
  /// Optional, for a caller that has symmetric memory. Gives `bytes` of each rank's GPU, in the order of the ranks, as
  /// this one's addresses. They must last as long as the group. If all ranks give none, Ferry maps its own.
  virtual std::vector<void*> peer_memory(Context& /*ctx*/, Index /*bytes*/) { return {}; }

  struct Links;  ///< Internal.

 private:
  friend std::shared_ptr<Links>& links_of(Group& group) { return group.links_; }
  std::shared_ptr<Links> links_;
};

/// Runs `body`, which all ranks must do. If it throws on any, all throw Error with the text of the lowest such rank,
/// and none is left waiting: not at the end, and not in a decoder of this group within `body`. Calls may nest.
FERRY_API void together(Group& group, const std::function<void()>& body);

}  // namespace ferry
