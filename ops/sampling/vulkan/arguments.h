#ifndef FERRY_SAMPLING_ARGUMENTS_H
#define FERRY_SAMPLING_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

/// As ferry::Filters.
struct RowFilters {
  float temperature, top_p, least_odds;
  int top_k;
  Index seed;
};

/// For each pass of a draw. Rows are cut into segments, of which each has a best candidate.
struct SampleArguments {
  Rows logits;
  RowFilters usual;
  Address each, counters;
  Address likeliest;  // [rows, segments], once they are known
  Address cuts;       // [rows]: the least order_key that the filters keep
  Address to;
  int columns, segments, strict;
};

struct PenaltyArguments {
  Rows logits;
  Address repeated, suppressed;
  Index count, words;
  float penalty;
};

struct AdvanceArguments {
  Address ids, history, steps, lengths, counters;
  int rows;
};

FERRY_SHARED_END

#endif
