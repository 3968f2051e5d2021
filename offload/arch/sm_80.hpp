// The A100's side of tile.hpp. It has no FP8 instruction, and no kernel starts early.
#pragma once

#define FERRY_LACKS_FP8

#include "offload/arch/nvidia.hpp"

namespace ferry::tile {

// Adding -0 changes no product.
FERRY_DEVICE Word multiply_pairs(Word a, Word b) { return ptx::fma_bf16x2(a, b, 0x80008000); }

FERRY_DEVICE void begin_kernel() {}
FERRY_DEVICE void acquire() { ptx::fence_acq_rel_gpu(); }

}  // namespace ferry::tile
