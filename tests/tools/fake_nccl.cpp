// NCCL's interface over MPI, for the stand-in device, whose memory is the host's.
#include <mpi.h>

#include <cstdio>
#include <cstring>

struct UniqueId {
  char bytes[128];
};

#pragma GCC visibility push(default)
extern "C" {

int ncclGetUniqueId(UniqueId* id) { return std::snprintf(id->bytes, sizeof id->bytes, "the first rank's") < 0; }

int ncclCommInitRank(void** communicator, int size, UniqueId id, int rank) {
  int all = 0, own = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &all), MPI_Comm_rank(MPI_COMM_WORLD, &own);
  *communicator = MPI_COMM_WORLD;
  return size != all || rank != own || std::strcmp(id.bytes, "the first rank's") != 0;
}

int ncclAllReduce(const void* from, void* to, std::size_t count, int type, int operation, void* communicator, void*) {
  if (from != to || type != 7 || operation != 0 || !communicator) return 4;
  return MPI_Allreduce(MPI_IN_PLACE, to, int(count), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

int ncclCommDestroy(void*) { return std::fputs("fake NCCL: destroyed\n", stderr) < 0; }
}
#pragma GCC visibility pop
