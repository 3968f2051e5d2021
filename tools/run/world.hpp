// The ranks of `ferry-run --mpi`. They come from a plug-in, so that the program starts on a node without MPI.
#pragma once

#include <ferry/group.hpp>

#include <memory>
#include <string>

namespace ferry::tools {

/// MPI runs for as long as it lasts.
class World {
 public:
  virtual ~World() = default;
  virtual Group& group() = 0;
  virtual int local_rank() const = 0;
  virtual int own_processors() const = 0;
  /// In the order of kTransports.
  virtual int transport() const = 0;
};

constexpr const char* kTransports[] = {"auto", "staged", "direct", "nccl"};

/// Throws Error if the plug-in was not built, or MPI cannot be loaded.
std::unique_ptr<World> start_world(int transport);

}  // namespace ferry::tools

/// The plug-in's entry.
extern "C" FERRY_API ferry::tools::World* ferry_run_world(int transport);
