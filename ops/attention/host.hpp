#pragma once

#include "ops/attention/multi_head.hpp"
#include "ops/common/cache_layout.hpp"

namespace ferry {

/// Without `v`, a key's first entries are its value. Of a packed cache, `k` gives only the address.
struct HostAttention : MultiHeadCall {
  CacheKind kind = CacheKind::wide;
  float* lse = nullptr;
};

/// False without `Launch::isa`, or if the heads are too wide for a thread's stack.
bool attend_on_host(const Launch& launch, const HostAttention& call, Pass& pass);

}  // namespace ferry
