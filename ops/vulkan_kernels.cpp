// The kernels of the Vulkan backend.
#include "offload/vulkan/pass.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define FERRY_SHADERS(X) \
  X(linear, LinearCall) \
  X(norm, NormCall) \
  X(write_rows, RowsCall) \
  X(multi_head, MultiHeadCall) \
  X(mla, MlaCall) \
  X(route, RouteCall) \
  X(experts, ExpertsCall) \
  X(weighted_sum, WeightedSumCall) \
  X(shift_ids, ShiftCall) \
  X(pooled_job, PooledCall) \
  X(mix_streams, StreamsCall) \
  X(index_scores, ScoresCall) \
  X(top_k, TopKCall) \
  X(sample, SampleCall) \
  X(penalize, PenaltyCall) \
  X(advance, AdvanceCall) \
  X(add_bias, BiasCall) \
  X(swiglu, SwigluCall) \
  X(layer_norm, LayerNormCall) \
  X(rope, RopeCall) \
  X(find_slots, SlotsCall) \
  X(merge_attention, MergeCall) \
  X(softmax, SoftmaxCall) \
  X(reduce, ReduceCall) \
  X(copy, CopyCall) \
  X(add, MapCall) \
  X(gather, GatherCall) \
  X(convert, ConvertCall) \
  X(dequantize, DequantizeCall) \
  X(fill_random, RandomCall)
// clang-format on

#define FERRY_DECLARE(kernel, Arguments)             \
  struct Arguments;                                  \
  namespace vulkan {                                 \
  Decline kernel(Pass& pass, const Arguments& call); \
  }
#define FERRY_LIST(kernel, Arguments) Candidate::of<vulkan::kernel>(),
// NOLINTEND(bugprone-macro-parentheses)

namespace ferry {

FERRY_SHADERS(FERRY_DECLARE)

KernelTable vulkan::list_kernels() { return {.candidates = {FERRY_SHADERS(FERRY_LIST)}}; }

}  // namespace ferry
