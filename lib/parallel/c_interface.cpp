#include <ferry/ferry_mpi.h>
#include <ferry/mpi.hpp>

#include "lib/c/status.hpp"

using namespace ferry;

ferry_status ferry_group_create(MPI_Comm communicator, int32_t transport, ferry_group** group) {
  return internal::guard([&] {
    if (group) *group = nullptr;
    std::unique_ptr<Group> made = std::make_unique<MpiGroup>(communicator, Transport(transport));
    together(*made, [&] {
      if (!group) throw Error{"ferry_group_create: group is null"};
      if (transport < FERRY_TRANSPORT_AUTO || transport > FERRY_TRANSPORT_NCCL)
        throw Error{"ferry_group_create: transport is " + std::to_string(transport) + "; expected 0 to 3"};
    });
    *group = reinterpret_cast<ferry_group*>(made.release());
  });
}

ferry_status ferry_group_create_fortran(int32_t communicator, int32_t transport, ferry_group** group) {
  int started = 0;
  MPI_Initialized(&started);
  return ferry_group_create(started ? MPI_Comm_f2c(communicator) : MPI_COMM_NULL, transport, group);
}

ferry_status ferry_group_local_rank(const ferry_group* group, int32_t* local_rank) {
  return internal::guard([&] {
    if (!local_rank) throw Error{"ferry_group_local_rank: local_rank is null"};
    const auto* over_mpi = dynamic_cast<const MpiGroup*>(reinterpret_cast<const Group*>(group));
    if (!over_mpi) throw Error{"ferry_group_local_rank: group is null, or is not one of MPI"};
    *local_rank = over_mpi->local_rank();
  });
}
