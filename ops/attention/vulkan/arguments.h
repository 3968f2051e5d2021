#ifndef FERRY_ATTENTION_ARGUMENTS_H
#define FERRY_ATTENTION_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

/// Tokens are counted through the batch, which has `queries` of them in each entry. With several splits of the keys,
/// `to` is f32, and it and `lse` have a first dimension for them.
struct AttentionArguments {
  PageTable paging;
  Address q, k, v, to, lse, sinks;
  Address second;  // the cache of the slots from `border` on
  Index q_batch, q_token, k_batch, k_slot, v_batch, v_slot, to_batch, to_token;
  int q_head, k_head, v_head, to_head;
  int tokens, queries, key_heads, group, window, splits, border;
  float scale, out_scale;
};

/// The bits of the constant kUses.
const int kUsesStarts = 1, kUsesSplits = 2, kUsesBatches = 4, kUsesSecond = 8, kUsesSinks = 16, kUsesLse = 32;

struct MergeArguments {
  Rows parts;
  Address part_lse, to, lse;
  Index to_batch, to_token, to_head, rows;
  int count, queries, heads, width, to_type;
};

/// A RowJob and its RowTokens.
struct RowArguments {
  PageTable paging;
  Address from, gain, bias, to, frequencies, visible;
  Index from_token, from_head, to_token, to_head;
  int heads, each, runs, width, normed, first_turned, pairs, half_split, page_size, ratio;
  float eps, magnitude;
};

struct SlotArguments {
  PageTable paging;
  Address positions, slots;
  Index count, each;
};

FERRY_SHARED_END

#endif
