#pragma once

#include "offload/arch/tile.hpp"

namespace ferry::tile {

/// The entries of a Quad of bf16, in f32.
struct Eight {
  static FERRY_DEVICE Eight of(const Quad& pairs) {
    Eight eight;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      eight.value[i] = float_of(i % 2 ? pairs.word[i / 2] & 0xFFFF0000 : pairs.word[i / 2] << 16);
    return eight;
  }

  FERRY_DEVICE Quad rounded() const {
    return {{pack_bf16(value[0], value[1]), pack_bf16(value[2], value[3]), pack_bf16(value[4], value[5]),
             pack_bf16(value[6], value[7])}};
  }

  FERRY_DEVICE void add(const Eight& other, float weight = 1) {
#pragma unroll
    for (int i = 0; i < 8; ++i) value[i] += other.value[i] * weight;
  }

  FERRY_DEVICE Eight times(const Eight& other, float scale = 1) const {
    Eight product;
#pragma unroll
    for (int i = 0; i < 8; ++i) product.value[i] = value[i] * scale * other.value[i];
    return product;
  }

  FERRY_DEVICE float squares() const {
    float even = 0, odd = 0;
#pragma unroll
    for (int i = 0; i < 8; i += 2) even += value[i] * value[i], odd += value[i + 1] * value[i + 1];
    return even + odd;
  }

  float value[8] = {};
};

}  // namespace ferry::tile
