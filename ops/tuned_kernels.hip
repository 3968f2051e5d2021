// The tuned kernels of one target.
#include "offload/hip/pass.hpp"

namespace ferry {

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define FERRY_KERNELS(X) \
  X(linear, LinearCall) \
  X(route, RouteCall) \
  X(experts, ExpertsCall) \
  X(weighted_sum, WeightedSumCall) \
  X(write_rows, RowsCall) \
  X(mla, MlaCall) \
  X(merge_attention, MergeCall) \
  X(multi_head, MultiHeadCall) \
  X(pooled_job, PooledCall) \
  X(mix_streams, StreamsCall) \
  X(index_scores, ScoresCall) \
  X(top_k, TopKCall) \
  X(norm, NormCall) \
  X(sample, SampleCall) \
  X(advance, AdvanceCall) \
  X(resident_steps, ResidentCall)
// clang-format on

#define FERRY_DECLARE(kernel, Arguments)             \
  struct Arguments;                                  \
  namespace tuned {                                  \
  Decline kernel(Pass& pass, const Arguments& call); \
  }
#define FERRY_LIST(kernel, Arguments) table.candidates.push_back(Candidate::of<tuned::kernel>());
// NOLINTEND(bugprone-macro-parentheses)

FERRY_KERNELS(FERRY_DECLARE)
FERRY_DECLARE(top_k_in_clusters, TopKCall)
FERRY_DECLARE(gemm, GemmCall)
FERRY_DECLARE(gemm_as_linear, GemmCall)

KernelTable FERRY_JOIN(kernels_for_, FERRY_TARGET)() {
  KernelTable table{kTarget};
  if constexpr (kTarget.warpgroups) {
    FERRY_LIST(top_k_in_clusters, TopKCall)
    FERRY_LIST(gemm, GemmCall)
  } else {
    FERRY_LIST(gemm_as_linear, GemmCall)
  }
  FERRY_KERNELS(FERRY_LIST)
  return table;
}

}  // namespace ferry
