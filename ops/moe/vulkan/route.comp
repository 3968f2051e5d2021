// A workgroup has a token. An expert's rank is the count of those that beat it, so nothing is chosen in turn.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "offload/vulkan/workgroup.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/moe/vulkan/arguments.h"

FERRY_ARGUMENTS(RouteArguments)

const int kSigmoid = 0, kSoftmax = 1;

layout(constant_id = 2) const int kRoom = kMostExperts;  // for the experts
layout(constant_id = 3) const int kScoring = kSigmoid;
layout(constant_id = 4) const bool kFixed = false;
layout(constant_id = 5) const bool kClosesGroups = false;

const int kRankers = kThreads >= 4 * kRoom ? 4 : 1;  // of an expert

shared uint keys[kRoom], merits[64];
shared uint16_t picks[kRoom];
float largest = -kInfinity, mass = 0;

float logit(int expert) { return score_of(order_key(read(a.logits, workgroup(), expert))); }
// The cases apart keep a row of infinities from making NaN.
float relative(int expert) {
  const float value = logit(expert);
  return value == -kInfinity ? 0 : value == largest ? 1 : exact_exp(value - largest);
}
float score(int expert) {
  if (kScoring == kSoftmax) return relative(expert) / mass;
  const float value = logit(expert);
  return kScoring == kSigmoid ? sigmoid(value) : sqrt(max(value, 0) + log1p(exact_exp(-abs(value))));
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
    merits[thread()] = kScoring == kSoftmax || members == 1 ? best : order_key(score_of(best) + score_of(second));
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
  if (kScoring == kSoftmax) {
    for (int e = thread(); e < a.experts; e += kThreads) largest = max(largest, logit(e));
    largest = workgroup_max(largest);
    for (int e = thread(); e < a.experts; e += kThreads) mass += relative(e);
    mass = max(workgroup_sum(mass), 1);
  }
  if (kFixed) {
    const Index row = clamp(INTEGER(a.tokens, workgroup()), 0, a.vocabulary - 1);
    for (int j = thread(); j < a.chosen; j += kThreads) picks[j] = uint16_t(INTEGER(a.table, row * a.chosen + j));
  } else {
    [[dont_unroll]] for (int e = thread(); e < kRoom; e += kThreads) {
      const int own = min(e, a.experts - 1);
      const float bias = float_or(a.bias, own, 0);
      keys[e] = mix(0, order_key(score(own) + bias), e == own);
    }
    barrier();
    if (kClosesGroups) close_groups();
    [[dont_unroll]] for (int first = 0; first < kRoom; first += kThreads / kRankers) {
      const int e = min(first + thread() / kRankers, kRoom - 1);
      const uint own = keys[e];
      float rank = 0;
      for (int other = thread() % kRankers; other < kRoom; other += kRankers)
        rank += float(beats(keys[other], other, own, e));
      rank = sum_across(rank, kRankers);
      if (rank < a.chosen && thread() == (e - first) * kRankers) picks[int(rank)] = uint16_t(e);
    }
  }
  barrier();
  if (thread() >= kSubgroup) return;
  float sum = 0, first_score = 0;
  [[dont_unroll]] for (int j = lane(); j < a.chosen; j += kSubgroup) {
    const float own = score(picks[j]);
    sum += own, first_score = j < kSubgroup ? own : first_score;
  }
  sum = sum_across(sum, kSubgroup);
  [[dont_unroll]] for (int j = lane(); j < a.in_all; j += kSubgroup) {
    const Index place = Index(workgroup()) * a.in_all + j;
    INTEGER(a.ids, place) = j < a.chosen ? int(picks[j]) : a.experts + j - a.chosen;
    FLOAT(a.weights, place) =
        j < a.chosen ? (j < kSubgroup ? first_score : score(picks[j])) / (a.normalise != 0 ? sum + 1e-20 : 1) * a.scale
                     : 1;
  }
}
