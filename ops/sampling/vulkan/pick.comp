// The best of a row's segments. A workgroup has a row.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/sampling/vulkan/draw.glsl"

void main() {
  const uint64_t best = best_of(a.likeliest, workgroup());
  if (thread() == 0)
    INTEGER(a.to, workgroup()) = a.strict != 0 && candidate_score(best) == kInfinity ? -1 : candidate_index(best);
}
