#ifndef FERRY_INDEXER_ARGUMENTS_H
#define FERRY_INDEXER_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

struct ScoreArguments {
  PageTable paging;
  Rows q, scores;
  Address weights, cache;
  int heads, width, columns, all_kept;
  float scale;
  int tokens, splits;
};

struct TopKArguments {
  PageTable paging;  // if it has pages of any size, positions become slots
  Rows scores;
  Address lengths, positions;
  int columns, k;
};

FERRY_SHARED_END

#endif
