#ifndef FERRY_ROPE_ARGUMENTS_H
#define FERRY_ROPE_ARGUMENTS_H

#include "offload/vulkan/shared.h"

FERRY_SHARED_BEGIN

struct RopeArguments {
  Address from, to, positions, frequencies;
  Index from_token, from_head, to_token, to_head, tokens;
  int type, heads, pairs, half_split;
  float magnitude;
};

FERRY_SHARED_END

#endif
