#include <ferry/ferry_mpi.h>
#include <ferry/mpi.hpp>

#include "lib/c/status.hpp"

using namespace ferry;

namespace {

Group& group_of(const ferry_group* group) {
  if (!group) throw Error{"ferry_group: group is null"};
  return *reinterpret_cast<Group*>(const_cast<ferry_group*>(group));
}

}  // namespace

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

void ferry_group_destroy(ferry_group* group) { delete reinterpret_cast<Group*>(group); }

ferry_status ferry_group_local_rank(const ferry_group* group, int32_t* local_rank) {
  return internal::guard([&] {
    if (!local_rank) throw Error{"ferry_group_local_rank: local_rank is null"};
    *local_rank = static_cast<MpiGroup&>(group_of(group)).local_rank();
  });
}

ferry_status ferry_group_agree(ferry_group* group, ferry_status status) {
  return internal::guard([&] {
    together(group_of(group), [&] {
      if (status == FERRY_OUT_OF_MEMORY) throw OutOfMemory{ferry_last_error()};
      if (status != FERRY_OK) throw Error{ferry_last_error()};
    });
  });
}
