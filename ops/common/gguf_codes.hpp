// A byte for each value of a run, as a vector of four words. Its operators also take a scalar.
#pragma once

#include <cstdint>

namespace ferry::gguf {

#ifndef __NVCC__
using Codes = std::uint32_t __attribute__((vector_size(16)));
#else
// nvcc has no vectors in kernels.
struct Codes {
  constexpr std::uint32_t& operator[](int i) { return word[i]; }
  constexpr std::uint32_t operator[](int i) const { return word[i]; }
  std::uint32_t word[4];
};

#define FERRY_EACH_WORD(sign)                                                \
  constexpr Codes operator sign(const Codes& a, const Codes& b) {            \
    return {a[0] sign b[0], a[1] sign b[1], a[2] sign b[2], a[3] sign b[3]}; \
  }                                                                          \
  constexpr Codes operator sign(const Codes& a, std::uint32_t b) { return a sign Codes{b, b, b, b}; }
FERRY_EACH_WORD(+)
FERRY_EACH_WORD(*)
FERRY_EACH_WORD(&)
FERRY_EACH_WORD(|)
FERRY_EACH_WORD(^)
FERRY_EACH_WORD(<<)
FERRY_EACH_WORD(>>)
#undef FERRY_EACH_WORD
#endif

}  // namespace ferry::gguf
