// `pooled::List`. A thread has an entry.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/common/vulkan/paging.glsl"
#include "ops/pooled/vulkan/arguments.h"

FERRY_ARGUMENTS(ListArguments)

void main() {
  const int each = max(a.windowed + a.listed, 1), token = int(thread_of_grid() / each),
            j = int(thread_of_grid() - Index(token) * each);
  if (token >= a.tokens) return;
  const Keys keys = keys_of(a.paging, token), window = keys_of(a.recent, token);
  if (j < a.windowed) {
    const int own = slot_if_seen(a.recent, window, max(window.count - a.windowed, 0) + j);
    INTEGER(a.slots, Index(token) * a.stride + j) = own < 0 ? -1 : a.border + own;
  } else if (a.listed > 0) {
    const int group = a.chosen != 0 ? INTEGER(a.chosen, Index(token) * a.listed + j - a.windowed) : j - a.windowed;
    INTEGER(a.slots, Index(token) * a.stride + j) = slot_of_group(a.paging, keys, group, a.ratio);
  }
  if (a.lengths != 0 && j == 0) INTEGER(a.lengths, token) = a.windowed + min(keys.count / max(a.ratio, 1), a.listed);
}
