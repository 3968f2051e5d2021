// A thread has a word of the sets.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/common/vulkan/rows.glsl"
#include "ops/sampling/vulkan/arguments.h"

FERRY_ARGUMENTS(PenaltyArguments)

void main() {
  const Index word = thread_of_grid();
  if (word >= a.count) return;
  const uint banned = INTEGER(a.suppressed, word);
  for (uint bits = INTEGER(a.repeated, word) | banned; bits != 0; bits &= bits - 1) {
    F32 logit = F32(entry_at(a.logits, word / a.words, int(word % a.words) * 32 + findLSB(bits)));
    logit.at = (banned >> findLSB(bits) & 1u) != 0 ? -kInfinity
               : logit.at < 0                      ? logit.at * a.penalty
                                                   : logit.at / a.penalty;
  }
}
