// What the loops of attention share, for ordinary heads and for MLA: where a row's arrays lie, and how it ends.
#include "offload/vulkan/functions.glsl"
#include "ops/attention/vulkan/arguments.h"
#include "ops/common/vulkan/caches.glsl"
#include "ops/common/vulkan/paging.glsl"

FERRY_ARGUMENTS(AttentionArguments)

layout(constant_id = 2) const int kType = 0;
layout(constant_id = 3) const int kKind = 0;
layout(constant_id = 4) const bool kWhole = true;
layout(constant_id = 5) const int kWidth = 128;
layout(constant_id = 6) const int kValues = 128;
layout(constant_id = 7) const bool kLatent = false;  // whether a key starts with its value
// Unless they are -1, these repeat what the arguments say, so that the compiler knows it.
layout(constant_id = 14) const int kMode = -1;
layout(constant_id = 15) const int kPageSize = -1;
layout(constant_id = 16) const int kUses = -1;

PageTable paging() {
  PageTable p = a.paging;
  if (kMode >= 0) p.mode = kMode, p.page_size = kPageSize;
  if ((kUses & kUsesStarts) == 0) p.starts = 0;
  return p;
}
int splits() { return (kUses & kUsesSplits) != 0 ? a.splits : 1; }

const float kLog2E = 1.44269504;

uint batch_of(int token) { return (kUses & kUsesBatches) != 0 ? uint(token) / a.queries : 0; }
uint place_of(int token) { return token - batch_of(token) * a.queries; }

// A token, and one of its heads.
Address query_at(int token, int head) {
  return a.q + batch_of(token) * a.q_batch + place_of(token) * a.q_token + Index(head) * a.q_head;
}
Key key_at(int token, int key_head, int slot) {
  const bool is_second = (kUses & kUsesSecond) != 0 && a.second != 0 && slot >= a.border;
  const Address cache = (is_second ? a.second : a.k) + batch_of(token) * a.k_batch + Index(key_head) * a.k_head;
  return key_at(kKind, cache, a.k_slot, 0, is_second ? slot - a.border : slot);
}
Key value_at(int token, int key_head, int slot) {
  if (kLatent) return key_at(token, key_head, slot);
  return Key(a.v + batch_of(token) * a.v_batch + Index(key_head) * a.v_head + uint(slot) * a.v_slot, 0);
}

int first_seen(Keys keys) { return max(keys.count - a.window, 0); }
// A split's part of the keys from `begin` up to `end`, in whole tiles.
uvec2 share_of(int begin, int end, int split, int tile) {
  if ((kUses & kUsesSplits) == 0) return uvec2(begin, end);
  const Index each = ((uint(end - begin) + splits() - 1) / splits() + tile - 1) / tile * tile;
  return uvec2(min(i64vec2(begin + split * each, begin + (split + 1) * each), i64vec2(end)));
}

int result_type() { return splits() > 1 ? kF32 : kType; }
Index result_row(int split, int token, int head) {
  return (Index(split) * a.tokens + token) * a.key_heads * a.group + head;
}
Address result_at(int split, int token, int head) {
  if (splits() > 1) return a.to + result_row(split, token, head) * kValues * 4;
  return a.to + batch_of(token) * a.to_batch + place_of(token) * a.to_token + Index(head) * a.to_head;
}

float sink_of(int split, int head) {
  return (kUses & kUsesSinks) != 0 ? float_or(split == 0 ? a.sinks : 0ul, head, -kInfinity) : -kInfinity;
}

// Gives the factor on a row's sums, and may write its lse. `mass` is of the terms exp(score - largest).
float finish_row(int split, int token, int head, float largest, float mass, float sink, bool writes) {
  float lse = mass == 0 ? -kInfinity : largest + exact_log(mass), factor = mass == 0 ? 0 : a.out_scale / mass;
  if (sink != -kInfinity)
    factor *= sigmoid(lse - sink), lse = (sink > lse ? sink : lse) + log1p(exact_exp(-abs(lse - sink)));
  if ((kUses & kUsesLse) != 0 && a.lse != 0 && writes) FLOAT(a.lse, result_row(split, token, head)) = lse;
  return factor;
}
