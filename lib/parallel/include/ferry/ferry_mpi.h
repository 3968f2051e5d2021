/* The C interface to <ferry/mpi.hpp>, which has the contracts. */
#ifndef FERRY_FERRY_MPI_H
#define FERRY_FERRY_MPI_H

#include <ferry/ferry.h>

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum { FERRY_TRANSPORT_AUTO = 0, FERRY_TRANSPORT_STAGED = 1, FERRY_TRANSPORT_DIRECT = 2, FERRY_TRANSPORT_NCCL = 3 };

/* On failure *group is null. */
ferry_status ferry_group_create(MPI_Comm communicator, int32_t transport, ferry_group** group);
/* The same for a Fortran handle. */
ferry_status ferry_group_create_fortran(int32_t communicator, int32_t transport, ferry_group** group);
/* Of a group that one of these made. */
ferry_status ferry_group_local_rank(const ferry_group* group, int32_t* local_rank);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
