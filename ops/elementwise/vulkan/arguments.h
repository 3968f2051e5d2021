#ifndef FERRY_ELEMENTWISE_ARGUMENTS_H
#define FERRY_ELEMENTWISE_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

struct SwigluArguments {
  Rows gate, up, to;
  Index rows;
  int columns;
  float slope, limit, offset;
};

struct BiasArguments {
  Rows from, bias, to;
  Index rows;
  int columns;
};

FERRY_SHARED_END

#endif
