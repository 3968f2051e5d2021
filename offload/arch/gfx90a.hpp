// The MI200 series' side of tile.hpp. It has no FP8 instruction.
#pragma once

#define FERRY_LACKS_FP8

#include "offload/arch/cdna2.hpp"

namespace ferry::tile {

constexpr float kFp8Max = 448, kOcpFactor = 1;

// Through f32, whose subnormals can be multiplied; the bf16 MFMA would flush them.
FERRY_DEVICE Sums ocp_to_f32(Word bytes) {
  const auto value = [&](int i) {
    return float_of(Word(std::int32_t(bytes << (24 - 8 * i)) >> 4) & 0x87F00000) * 0x1p120f;
  };
  return {{value(0), value(1), value(2), value(3)}};
}
FERRY_DEVICE Dual ocp_to_bf16(Word bytes) { return truncate_to_bf16(ocp_to_f32(bytes)); }

}  // namespace ferry::tile
