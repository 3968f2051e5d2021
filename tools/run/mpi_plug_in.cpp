#include <ferry/mpi.hpp>

#include "tools/run/world.hpp"

namespace {

class MpiWorld final : public ferry::tools::World {
 public:
  explicit MpiWorld(int transport) : group_(MPI_COMM_WORLD, ferry::Transport(transport)) {}

  ferry::Group& group() override { return group_; }
  int local_rank() const override { return group_.local_rank(); }
  int own_processors() const override { return group_.own_processors(); }
  int transport() const override { return int(group_.transport()); }

 private:
  struct Running {
    Running() {
      int provided = 0;
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    }
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running() { MPI_Finalize(); }
  } running_;
  ferry::MpiGroup group_;
};

}  // namespace

ferry::tools::World* ferry_run_world(int transport) { return new MpiWorld{transport}; }
