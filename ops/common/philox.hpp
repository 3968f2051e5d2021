#pragma once

#include <cstdint>

namespace ferry {

struct Philox {
  std::uint32_t words[4];
};

/// Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, SC11) on the counter (low, high) under `key`.
constexpr Philox philox(std::uint64_t key, std::uint64_t low, std::uint64_t high) {
  auto c0 = std::uint32_t(low), c1 = std::uint32_t(low >> 32), c2 = std::uint32_t(high), c3 = std::uint32_t(high >> 32);
  auto k0 = std::uint32_t(key), k1 = std::uint32_t(key >> 32);
  for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9, k1 += 0xBB67AE85) {
    const std::uint64_t a = std::uint64_t{0xD2511F53} * c0, b = std::uint64_t{0xCD9E8D57} * c2;
    c0 = std::uint32_t(b >> 32) ^ c1 ^ k0;
    c1 = std::uint32_t(b);
    c2 = std::uint32_t(a >> 32) ^ c3 ^ k1;
    c3 = std::uint32_t(a);
  }
  return {{c0, c1, c2, c3}};
}

}  // namespace ferry
