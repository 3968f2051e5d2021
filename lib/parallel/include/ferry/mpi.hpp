// Ranks over MPI. Link ferry::mpi beside ferry::omp or ferry::hip.
#pragma once

#include <ferry/group.hpp>

#include <mpi.h>

namespace ferry {

/// How the sums of device arrays travel.
enum class Transport {
  automatic,  ///< The last of these that serves.
  staged,     ///< Through host memory.
  direct,     ///< Device addresses go to MPI, which must be GPU-aware. Host arrays always go so.
  nccl,       ///< NCCL or RCCL, if every rank finds the library and has a GPU to itself.
};

/// Works on a duplicate of the communicator, and only from the calling thread. Making it and destroying it are
/// collective, and must come between MPI_Init and MPI_Finalize. It serves one device on each rank.
class FERRY_API MpiGroup final : public Group {
 public:
  explicit MpiGroup(MPI_Comm communicator, Transport transport = Transport::automatic);
  ~MpiGroup() override;

  int rank() const override;
  int size() const override;
  /// Among the group's ranks on this node, for `choose_device`.
  int local_rank() const;
  /// The processors that this rank may run on, divided among the ranks of the node that share them.
  int own_processors() const;
  /// This rank's. The first sum decides, and throws Error if `nccl` was asked for and does not serve.
  Transport transport() const;

  void least(std::span<Index> values) override;
  void broadcast(std::span<std::byte> bytes, int root) override;
  void sum(Context& ctx, View values) override;
  /// Not under `staged` or `direct`.
  bool allows_links() const override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ferry
