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
/* After its decoders. Null is allowed. */
void ferry_group_destroy(ferry_group* group);

ferry_status ferry_group_local_rank(const ferry_group* group, int32_t* local_rank);
/* Collective. Fails on all ranks if `status` is a failure on any, with the lowest such rank's `ferry_last_error`. Call
 * it after a step that is not collective, such as making the context. */
ferry_status ferry_group_agree(ferry_group* group, ferry_status status);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
