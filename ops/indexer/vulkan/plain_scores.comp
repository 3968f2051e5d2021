// A thread has a key, and the workgroup one token, whose queries pass through shared memory a block at a time.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/common/vulkan/caches.glsl"
#include "ops/common/vulkan/paging.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/indexer/vulkan/arguments.h"

FERRY_ARGUMENTS(ScoreArguments)

layout(constant_id = 2) const int kType = 0;
layout(constant_id = 3) const int kKind = 0;
layout(constant_id = 4) const bool kWhole = true;

const int kHeads = 16, kPieces = 16;  // of a block; the latter of 8 columns
shared mat2x4 queries[kHeads * kPieces];

void main() {
  const int runs = ceil_div(a.columns, kThreads), token = int(workgroup() / runs),
            first = int(workgroup() % runs) * kThreads;
  const Keys keys = keys_of(a.paging, token);
  const int end = min(keys.count, a.columns), position = first + thread();
  if (first >= end || keys.count <= a.all_kept) return;
  const int slot = slot_before(a.paging, keys, position, end);
  const Key key = key_at(kKind, a.cache, Index(a.width) * size_of(kType), a.paging.page_size, slot);

  float sum = 0;
  for (int head = 0; head < a.heads; head += kHeads) {
    float dots[kHeads];
    [[unroll]] for (int h = 0; h < kHeads; ++h)
      dots[h] = 0;
    for (int start = 0; start < a.width; start += 8 * kPieces) {
      barrier();
      for (int i = thread(); i < kHeads * kPieces; i += kThreads) {
        const Address query =
            row_at(a.q, token) + Index(min(head + i / kPieces, a.heads - 1)) * a.width * size_of(kType);
        if (start + i % kPieces * 8 < a.width)
          queries[i] = read_eight(kType, kWhole, query, start + i % kPieces * 8, a.width);
      }
      barrier();
      for (int piece = 0; slot >= 0 && piece < kPieces && start + 8 * piece < a.width; ++piece) {
        const mat2x4 entries = entries_of(kKind, kType, kWhole, key, start + 8 * piece, a.width);
        [[unroll]] for (int h = 0; h < kHeads; ++h)
          dots[h] += dot_eight(entries, queries[h * kPieces + piece]);
      }
    }
    [[unroll]] for (int h = 0; h < kHeads; ++h) {
      if (head + h < a.heads) sum += FLOAT(a.weights, Index(token) * a.heads + head + h) * (dots[h] < 0 ? 0 : dots[h]);
    }
  }
  if (position < end) FLOAT(row_at(a.scores, token), position) = slot >= 0 ? sum * a.scale : -kInfinity;
}
