// What both loops of attention share, for ordinary heads and for MLA: where a row's arrays lie, and how it ends.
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

// A token, and one of its heads.
Address query_at(int token, int head) {
  return a.q + token / a.queries * a.q_batch + token % a.queries * a.q_token + Index(head) * a.q_head;
}
Key key_at(int token, int key_head, int slot) {
  const bool is_second = a.second != 0 && slot >= a.border;
  const Address cache = (is_second ? a.second : a.k) + token / a.queries * a.k_batch + Index(key_head) * a.k_head;
  return key_at(kKind, cache, a.k_slot, 0, is_second ? slot - a.border : slot);
}
Key value_at(int token, int key_head, int slot) {
  if (kLatent) return key_at(token, key_head, slot);
  return Key(a.v + token / a.queries * a.v_batch + Index(key_head) * a.v_head + slot * a.v_slot, 0);
}

int first_seen(Keys keys) { return max(keys.count - a.window, 0); }
// A split's part of the keys from `begin` up to `end`, in whole tiles.
uvec2 share_of(int begin, int end, int split, int tile) {
  const Index each = ((Index(end) - begin + a.splits - 1) / a.splits + tile - 1) / tile * tile;
  return uvec2(min(i64vec2(begin + split * each, begin + (split + 1) * each), i64vec2(end)));
}

int result_type() { return a.splits > 1 ? kF32 : kType; }
Index result_row(int split, int token, int head) {
  return (Index(split) * a.tokens + token) * a.key_heads * a.group + head;
}
Address result_at(int split, int token, int head) {
  if (a.splits > 1) return a.to + result_row(split, token, head) * kValues * 4;
  return a.to + token / a.queries * a.to_batch + token % a.queries * a.to_token + Index(head) * a.to_head;
}

// Writes a row's lse, and gives the factor on its sums. `mass` is of the terms exp(score - largest).
float finish_row(int split, int token, int head, float largest, float mass) {
  float lse = mass == 0 ? -kInfinity : largest + exact_log(mass), factor = mass == 0 ? 0 : a.out_scale / mass;
  const float sink = float_or(split == 0 ? a.sinks : 0ul, head, -kInfinity);
  if (sink != -kInfinity)
    factor *= sigmoid(lse - sink), lse = (sink > lse ? sink : lse) + log1p(exact_exp(-abs(lse - sink)));
  if (a.lse != 0) FLOAT(a.lse, result_row(split, token, head)) = lse;
  return factor;
}
