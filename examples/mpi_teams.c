/* Two teams of ranks, each with a communicator of its own, and each sharing one copy of a model among its ranks.
 *
 * Usage: mpirun -n N mpi-teams MODEL [auto|host|gpu|gpu:N]. Each team prints the ids that follow its own prompt. */
#include <ferry/ferry_mpi.h>

#include <stdio.h>

enum { kNewIds = 8 };

/* Collective calls fail on all ranks together. `ferry_group_agree` makes another call's failure so too. */
static ferry_status generate(ferry_group* group, const char* model, const char* device, int32_t first, int32_t* ids) {
  ferry_context* ctx = NULL;
  ferry_decoder* decoder = NULL;
  ferry_context_options options = {.by_local_rank = 1, .threads = 1};
  MPI_Comm node = MPI_COMM_NULL; /* of both teams, which share its GPUs */
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_rank(node, &options.local_rank);
  MPI_Comm_free(&node);

  const int32_t prompt[] = {first, 5, 7};
  const int64_t length = 3;
  int64_t count = 0;
  ferry_status status = ferry_group_agree(group, ferry_context_create(device, &options, &ctx));
  if (!status) status = ferry_decoder_open(ctx, model, &(ferry_decoder_options){.group = group}, &decoder);
  if (!status)
    status = ferry_generate(decoder, 1, &length, prompt, &(ferry_generation){.max_new = kNewIds, .ignore_end_ids = 1},
                            &count, ids);
  ferry_decoder_close(decoder);
  ferry_context_destroy(ctx);
  return status;
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Comm team = MPI_COMM_NULL;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &team);

  ferry_group* group = NULL;
  int32_t ids[kNewIds] = {0};
  ferry_status status = ferry_group_create(team, FERRY_TRANSPORT_AUTO, &group);
  if (!status) status = generate(group, argc > 1 ? argv[1] : NULL, argc > 2 ? argv[2] : "auto", 1 + rank % 2, ids);
  if (rank < 2 && status) fprintf(stderr, "team %d: %s\n", rank, ferry_last_error());
  if (rank < 2 && !status)
    printf("team %d: %d,%d,%d,%d,%d,%d,%d,%d\n", rank, ids[0], ids[1], ids[2], ids[3], ids[4], ids[5], ids[6], ids[7]);

  ferry_group_destroy(group);
  MPI_Comm_free(&team);
  MPI_Finalize();
  return status ? 1 : 0;
}
