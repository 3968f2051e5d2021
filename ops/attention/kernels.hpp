#pragma once

#include "offload/launch.hpp"
#include "offload/pass.hpp"
#include "ops/attention/row_job.hpp"

namespace ferry {

struct MlaCall {
  ConstView q, cache;
  Paging paging;
  float scale;
  View out, lse;
  // For tuned kernels alone. If given, slots past the end of `cache` are in this one. The rows of both are only as wide
  // as out, and the rest of q is zeros.
  ConstView second = {};
};

struct MergeCall {
  ConstView parts, part_lse;
  View out, lse;
};

struct SlotsCall {
  ConstView positions;
  Paging paging;
  View slots;
};

struct RowsCall {
  static constexpr int kJobs = 4;
  RowJob jobs[kJobs] = {};  // those not needed have no heads
  RowTokens tokens = {};
};

/// A plain copy: of rows [tokens, width] into a cache, or of q [tokens, heads, width].
RowJob cache_job(const ConstView& rows, const View& cache);
RowJob query_job(const ConstView& q, const View& out);

// The parts of operators that `attend` is made of.
void check_mla(Call& call, const ConstView& q, const ConstView& cache, float scale, const View& out, const View& lse);
void run_rows(Call& call, const RowsCall& arguments);

void write_rows_omp(const Launch& launch, const RowsCall& call);
/// False without `Launch::isa`, and for a packed cache, a Hadamard rotation or rows too wide for a thread's stack.
bool write_rows_on_host(const Launch& launch, const RowJob& job, const RowTokens& tokens);
void mla_omp(const Launch& launch, const MlaCall& call, Pass& pass);
namespace latent {
/// Of MLA on the matrix units; or 0 if that does not take these arguments.
Index splits_for(const Launch& launch, const MlaCall& call);
/// out and lse are the call's own, or have a first dimension for the splits.
void attend(const Launch& launch, const MlaCall& call, Index splits, const View& out, const View& lse);
}  // namespace latent
void merge_attention_omp(const Launch& launch, const MergeCall& call);

FirstUse first_use(const RowsCall& call);
FirstUse first_use(const MlaCall& call);
FirstUse first_use(const MergeCall& call);

}  // namespace ferry
