// `pooled::Pool`. A thread has a column of a token.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "ops/common/vulkan/paging.glsl"
#include "ops/pooled/vulkan/arguments.h"

FERRY_ARGUMENTS(PoolArguments)

// The `fresh` tokens before this one are of the same call, and are not yet held.
float pool(Keys keys, int token, int fresh, int column) {
  const int before = keys.count - a.ratio;
  float largest = -kInfinity, mass = 0, sum = 0;
  for (int s = a.gates > a.width && before > 0 ? -a.ratio : 0; s < a.ratio; ++s) {
    const int back = a.ratio - 1 - s, slot = back > fresh ? slot_of(a.recent, keys, before + s, true) : 0;
    if (slot < 0) continue;
    const int own = s < 0 ? column : a.gates - a.width + column;
    const Address row = back > fresh ? a.held + Index(slot) * 8 * a.gates : a.projected + 4 * (token - back) * a.stride;
    const float score = FLOAT(row, a.gates + own) + FLOAT(a.position_bias, (s < 0 ? s + a.ratio : s) * a.gates + own);
    const float peak = score > largest ? score : largest, base = peak == -kInfinity ? 0 : peak;
    const float shrink = exact_exp(largest - base), weight = exact_exp(score - base);
    largest = peak, mass = mass * shrink + weight, sum = sum * shrink + weight * FLOAT(row, own);
  }
  return sum / mass;
}

void main() {
  const int token = int(thread_of_grid() / a.width), column = int(thread_of_grid() - Index(token) * a.width);
  if (token >= a.tokens) return;
  const Span span = span_of(a.recent, token);
  const Keys keys = keys_of(a.recent, token, span);
  const int slot = slot_if_seen(a.recent, keys, keys.count - 1);
  for (int own = column; own < 2 * a.gates && slot >= 0; own += a.width)
    FLOAT(a.held, Index(slot) * 2 * a.gates + own) = FLOAT(a.projected, token * a.stride + own);
  if (keys.count > 0 && keys.count % a.ratio == 0)
    FLOAT(a.values, thread_of_grid()) = pool(keys, token, token - int(clamp(span.begin, 0l, Index(token))), column);
  if (a.counts != 0 && column == 0) INTEGER(a.counts, token) = keys.count / a.ratio;
}
