// The jobs of ops/pooled/jobs.hpp.
#ifndef FERRY_POOLED_ARGUMENTS_H
#define FERRY_POOLED_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

struct PoolArguments {
  PageTable recent;
  Address projected, position_bias, held, values, counts;
  Index stride;
  int tokens, ratio, width, gates;
};

struct ListArguments {
  PageTable paging, recent;
  Address chosen, slots, lengths;
  int tokens, ratio, windowed, listed, stride, border;
};

struct GatherArguments {
  Rows keys;
  Address pooled, window, slots, copies;
  Index pooled_stride, window_stride, count;
  int pooled_page, window_page, border, kind, whole, width, padded;
};

struct HeadArguments {
  PageTable paging;
  Rows to;
  Address from, lse, sinks, frequencies;
  Index from_token, from_head;
  int heads, width, padded, rotary;
  float eps, magnitude;
};

FERRY_SHARED_END

#endif
