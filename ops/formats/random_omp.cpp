#include "offload/omp/wave.hpp"
#include "ops/formats/kernels.hpp"

namespace ferry {

// The mixer is SplitMix64's (Steele, Lea and Flood, OOPSLA 2014).
void fill_random_omp(const Launch& launch, const View& array, std::uint64_t seed, RandomBits bits) {
  const Index bytes = array.bytes(), words = ceil_div(bytes, 4);
  const std::uint32_t mask = bits.mask, base = bits.base, units = bits.units.bytes;
  const int block = bits.block_bytes, first = bits.units.first, count = bits.units.count;
  auto* out = static_cast<std::uint32_t*>(array.data());
  const Grid grid = launch.grid(ceil_div(words, launch.wave_width), 16);
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kWidth == 1 ? 4096 : 1) is_device_ptr(out)
  for (Index i = 0; i < words; ++i) {
    std::uint64_t x = seed * 0xD1342543DE82EF95 + i * 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    std::uint32_t word = (std::uint32_t(x >> 32) & mask) + base;
    for (int b = 0, place = block > 0 ? int(4 * i % block) : 0; b < 4 && block > 0; ++b, ++place) {
      if (const int own = (place < block ? place : place - block) - first; own >= 0 && own < count)
        word = (word & ~(0xFFU << 8 * b)) | (units >> 8 * own & 0xFF) << 8 * b;
    }
    if (4 * i + 4 <= bytes) {
      out[i] = word;
    } else {
      for (Index b = 4 * i; b < bytes; ++b) reinterpret_cast<std::uint8_t*>(out)[b] = std::uint8_t(word >> b % 4 * 8);
    }
  }
}

}  // namespace ferry
