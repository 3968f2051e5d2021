// A workgroup has a token. An expert's rank is the count of those that beat it, so nothing is chosen in turn.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "offload/vulkan/workgroup.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/moe/vulkan/arguments.h"

FERRY_ARGUMENTS(RouteArguments)

const int kSigmoid = 0, kSoftmax = 1;

shared uint keys[kMostExperts], merits[64];
shared uint16_t picks[kMostExperts];
float largest = -kInfinity, mass = 0;

float logit(int expert) { return score_of(order_key(read(a.logits, workgroup(), expert))); }
// The cases apart keep a row of infinities from making NaN.
float relative(int expert) {
  const float value = logit(expert);
  return value == -kInfinity ? 0 : value == largest ? 1 : exact_exp(value - largest);
}
float score(int expert) {
  if (a.scoring == kSoftmax) return relative(expert) / mass;
  const float value = logit(expert);
  return a.scoring == kSigmoid ? sigmoid(value) : sqrt(max(value, 0) + log1p(exact_exp(-abs(value))));
}
bool beats(uint key, int index, uint other_key, int other) {
  return key > other_key || key == other_key && index < other;
}

void close_groups() {
  const int members = a.experts / a.groups;
  if (thread() < a.groups) {
    uint best = 0, second = 0;
    for (int e = thread() * members; e < (thread() + 1) * members; ++e)
      second = max(second, min(best, keys[e])), best = max(best, keys[e]);
    merits[thread()] = a.scoring == kSoftmax || members == 1 ? best : order_key(score_of(best) + score_of(second));
  }
  barrier();
  for (int e = thread(); e < a.experts; e += kThreads) {
    int rank = 0;
    for (int g = 0; g < a.groups; ++g) rank += int(beats(merits[g], g, merits[e / members], e / members));
    if (rank >= a.kept_groups) keys[e] = 0;
  }
  barrier();
}

void main() {
  if (a.scoring == kSoftmax) {
    for (int e = thread(); e < a.experts; e += kThreads) largest = max(largest, logit(e));
    largest = workgroup_max(largest);
    for (int e = thread(); e < a.experts; e += kThreads) mass += relative(e);
    mass = max(workgroup_sum(mass), 1);
  }
  if (a.table != 0) {
    const Index row = clamp(INTEGER(a.tokens, workgroup()), 0, a.vocabulary - 1);
    for (int j = thread(); j < a.chosen; j += kThreads) picks[j] = uint16_t(INTEGER(a.table, row * a.chosen + j));
  } else {
    for (int e = thread(); e < a.experts; e += kThreads)
      keys[e] = order_key(a.bias != 0 ? score(e) + FLOAT(a.bias, e) : score(e));
    barrier();
    if (a.kept_groups < a.groups) close_groups();
    for (int e = thread(); e < a.experts; e += kThreads) {
      const uint own = keys[e];
      int rank = 0;
      for (int other = 0; other < a.experts; ++other) rank += int(beats(keys[other], other, own, e));
      if (rank < a.chosen) picks[rank] = uint16_t(e);
    }
  }
  barrier();
  float sum = 0;
  for (int j = thread(); j < a.chosen; j += kThreads) sum += score(picks[j]);
  sum = workgroup_sum(sum);
  for (int j = thread(); j < a.in_all; j += kThreads) {
    const Index place = Index(workgroup()) * a.in_all + j;
    INTEGER(a.ids, place) = j < a.chosen ? int(picks[j]) : a.experts + j - a.chosen;
    FLOAT(a.weights, place) = j < a.chosen ? score(picks[j]) / (a.normalise != 0 ? sum + 1e-20 : 1) * a.scale : 1;
  }
}
