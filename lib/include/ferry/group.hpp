#pragma once

#include <ferry/context.hpp>

#include <cstddef>
#include <functional>
#include <span>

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
};

/// Runs `body`, which all ranks must do. If it throws on any, all throw Error with the text of the lowest such rank,
/// and none is left waiting: not at the end, and not in a decoder of this group within `body`. Calls may nest.
FERRY_API void together(Group& group, const std::function<void()>& body);

}  // namespace ferry
