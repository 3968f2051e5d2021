#ifndef FERRY_MOE_ARGUMENTS_H
#define FERRY_MOE_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

const int kMostExperts = 4096;

struct RouteArguments {
  Rows logits;
  Address bias, ids, weights;
  Address table, tokens;  // of a FixedChoice
  int experts, chosen, in_all, vocabulary, groups, kept_groups, normalise;
  float scale;
};

struct ShiftArguments {
  Address from, to;
  Index count;
  int first;
};

FERRY_SHARED_END

#endif
