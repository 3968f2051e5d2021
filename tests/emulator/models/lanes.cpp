#include "tests/emulator/models/lanes.hpp"

#include <bit>
#include <cstring>

#include "tests/emulator/core/emulator.hpp"
#include "tests/emulator/core/surprises.hpp"

namespace ferry::emulator {

std::uint32_t exchange(std::uint32_t value, int source) {
  struct Operands {
    std::uint32_t value;
    int source;
    std::uint32_t result;
    bool found;
  } operands{value, source & (kTarget.wave_width - 1)};
  static constexpr Instruction kInstruction{"a shuffle", false, [](void* const* lanes) {
                                              for (int i = 0; i < kTarget.wave_width; ++i) {
                                                auto* lane = static_cast<Operands*>(lanes[i]);
                                                if (!lane || !lanes[lane->source]) continue;
                                                lane->result = static_cast<Operands*>(lanes[lane->source])->value;
                                                lane->found = true;
                                              }
                                            }};
  converge(kInstruction, &operands);
  if (!operands.found) fault("idle lanes: a shuffle reads a lane that has ended");
  return operands.result;
}

Registers<4> permlanex16(Registers<4> words) {
  static constexpr Instruction kInstruction{"a permlanex16", true, [](void* const* lanes) {
                                              for (int i = 0; i < 16; ++i)
                                                std::swap(*static_cast<Registers<4>*>(lanes[i]),
                                                          *static_cast<Registers<4>*>(lanes[16 + i]));
                                            }};
  converge(kInstruction, &words);
  return words;
}

std::array<float, 8> row_dots(std::array<float, 8> sums, Registers<4> a, Registers<4> b) {
  struct Operands {
    std::array<float, 8> sums, a, b;
  } operands{sums};
  for (int k = 0; k < 8; ++k) {
    operands.a[k] = std::bit_cast<float>(a[k / 2] >> k % 2 * 16 << 16);
    operands.b[k] = std::bit_cast<float>(b[k / 2] >> k % 2 * 16 << 16);
  }
  constexpr auto execute = [](void* const* lanes) {
    for (int i = 0; i < 32 * 8; ++i) {
      Operands& own = *static_cast<Operands*>(lanes[i / 8]);
      const auto& shared = static_cast<Operands*>(lanes[i / 128 * 24 + (i + surprises.product_row_shift) % 8])->b;
      for (int k = 0; k < 8; ++k) own.sums[i % 8] += own.a[k] * shared[k];
    }
  };
  static constexpr Instruction kInstruction{"a row_share", true, execute};
  converge(kInstruction, &operands);
  return operands.sums;
}

std::uint64_t ballot(bool condition) {
  static constexpr Instruction kInstruction{"a ballot", false, [](void* const* lanes) {
                                              std::uint64_t all = 0;
                                              for (int i = 0; i < kTarget.wave_width; ++i)
                                                if (lanes[i]) all |= *static_cast<std::uint64_t*>(lanes[i]) << i;
                                              for (int i = 0; i < kTarget.wave_width; ++i)
                                                if (lanes[i]) *static_cast<std::uint64_t*>(lanes[i]) = all;
                                            }};
  std::uint64_t bits = condition;
  converge(kInstruction, &bits);
  return bits;
}

Registers<4> ldmatrix(const void* row, bool transposed) {
  struct Operands {
    std::uint16_t row[8];
    bool transposed;
    Registers<4> result;
  } operands{{}, transposed};
  static constexpr Instruction kInstruction{
      "ldmatrix", true, [](void* const* lanes) {
        for (int i = 0; i < 32; ++i) {
          Operands& lane = *static_cast<Operands*>(lanes[i]);
          for (int m = 0; m < 4; ++m) {
            const auto at = [&](int r, int c) -> std::uint32_t {
              return static_cast<Operands*>(lanes[8 * m + (lane.transposed ? c : r)])->row[lane.transposed ? r : c];
            };
            lane.result[m] = at(i / 4, i % 4 * 2) | at(i / 4, i % 4 * 2 + 1) << 16;
          }
        }
      }};
  check_read(Space::shared, row, 16, 16);
  std::memcpy(operands.row, row, 16);
  converge(kInstruction, &operands);
  return operands.result;
}

int dot_bytes(std::uint32_t a, std::uint32_t b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += std::int8_t(a >> shift) * std::int8_t(b >> shift);
  return sum;
}

}  // namespace ferry::emulator
