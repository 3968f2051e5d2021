#pragma once

#include "ops/pooled/jobs.hpp"

namespace ferry::tuned {

inline Decline objection_to_heads(const pooled::Heads& p) {
  if (p.type != Type::bf16 || p.width != packed::kRank || p.rotary > 64)
    return "the heads must be bf16, with 512 entries of which up to 64 are turned";
  if ((std::uintptr_t(p.from) | std::uintptr_t(p.to) | 2 * (p.from_token | p.from_head)) % 16 != 0)
    return "the heads must start on 16-byte boundaries";
  return nullptr;
}

}  // namespace ferry::tuned
