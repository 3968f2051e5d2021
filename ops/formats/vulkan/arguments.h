#ifndef FERRY_FORMATS_ARGUMENTS_H
#define FERRY_FORMATS_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

struct DequantizeArguments {
  Stored w;
  Rows to;
  Address ids;
  Index rows;
};

struct ConvertArguments {
  Rows from, to;
  Index rows, columns;
};

struct RandomArguments {
  Address to;
  Index bytes, seed;
  int mask, base, block_bytes, first_unit, unit_count, units;
};

FERRY_SHARED_END

#endif
