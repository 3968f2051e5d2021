#ifndef FERRY_REDUCE_ARGUMENTS_H
#define FERRY_REDUCE_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

struct ReduceArguments {
  Rows from, to;
  int columns, reduction;
};

FERRY_SHARED_END

#endif
