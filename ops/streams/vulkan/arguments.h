#ifndef FERRY_STREAMS_ARGUMENTS_H
#define FERRY_STREAMS_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

/// `streams` has a row for each stream of each token. `row` is y, or a join's result.
struct StreamArguments {
  Rows streams, row;
  Address mix, projected, base, scale;
  Index tokens;
  int count, hidden, logits, rounds, starts;
  float norm_eps, eps;
};

FERRY_SHARED_END

#endif
