// The indexer's scores on cooperative matrices. A workgroup has the heads of as many of a sequence's tokens as its rows
// hold, and a split of their keys. The threads that stage a key also add up its heads.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/matrices.glsl"
#include "ops/common/vulkan/caches.glsl"
#include "ops/common/vulkan/paging.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/indexer/vulkan/arguments.h"

FERRY_ARGUMENTS(ScoreArguments)

layout(constant_id = 2) const int kKind = 0;
layout(constant_id = 3) const int kWidth = 128;
layout(constant_id = 4) const int kKeys = 32;

const int kParts = 1, kApart = 0;
#include "ops/common/vulkan/key_tiles.glsl"

shared float row_factors[kRows];
shared int counts[kRows];  // of each token's keys

// Gives the key's own scale.
float fetch_slot(int slot) {
  clear(0);
  if (slot < 0) return 1;
  const Key key = key_at(kKind, a.cache, 2 * kWidth, a.paging.page_size, slot);
  fetch(0, kKind, key, kWidth);
  return kKind == kKeysFp8 ? F32(key.scales).at : 1;
}

void main() {
  const int split = int(workgroup() % a.splits), token = a.tokens - 1 - int(workgroup() / a.splits);
  const Span span = span_of(a.paging, token);
  if (token >= span.end || int(token - max(span.begin, 0l)) % (kRows / a.heads) != 0) return;
  const int tokens = int(min(min(span.end, Index(a.tokens)) - token, Index(kRows / a.heads)));
  const Keys keys = keys_of(a.paging, token + tokens - 1, span);
  const int end = min(keys.count, a.columns), each = ceil_div(ceil_div(end, a.splits), kKeys) * kKeys;
  if (keys.count <= a.all_kept || Index(split) * each >= end) return;
  const int begin = split * each, last = begin + min(each, end - begin);

  const int row = min(thread() / kRowLanes, tokens * a.heads - 1), own_rows = int(gl_SubgroupID) * kM;
  const float unit = hold_queries(row_at(a.q, token + row / a.heads) + row % a.heads * 2 * kWidth, 0, own_rows);
  if (thread() % kRowLanes == 0)
    row_factors[thread() / kRowLanes] = unit * FLOAT(a.weights, Index(token) * a.heads + row);
  if (thread() < tokens) counts[thread()] = min(keys_of(a.paging, token + thread(), span).count, last);

  const int line = thread() / kKeyLanes;
#define SLOT_AT(position) slot_before(a.paging, keys, position, last)
  int slot = SLOT_AT(begin + line), next_slot = SLOT_AT(begin + line + kKeys);
  float key_scale = fetch_slot(slot);
  [[dont_unroll]] for (int first = begin; first < last; first += kKeys) {
    const float key_unit = unit_of(stage(0, kWidth, 0, kKeyPitch)), scale = key_scale * a.scale;
    const bool is_there = slot >= 0;
    barrier();
    slot = next_slot, next_slot = SLOT_AT(first + line + 2 * kKeys);
    key_scale = fetch_slot(slot);
    if (own_rows < tokens * a.heads) multiply_keys(0, own_rows);
    barrier();
    for (int t = 0; t < tokens; ++t) {
      float sum = 0;
      for (int own = t * a.heads + thread() % kKeyLanes; own < (t + 1) * a.heads; own += kKeyLanes)
        sum += max(uintBitsToFloat(scores[own * kScorePitch + line]), 0) * row_factors[own];
      precise float score = sum_across(sum, kKeyLanes) * key_unit * scale;
      if (thread() % kKeyLanes == 0 && first + line < counts[t])
        FLOAT(row_at(a.scores, token + t), first + line) = is_there ? score : -kInfinity;
    }
  }
}
