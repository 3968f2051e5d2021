#include "tests/emulator/models/matrix.hpp"

#include <bit>
#include <cfloat>
#include <cmath>

#include "tests/emulator/core/emulator.hpp"
#include "tests/emulator/core/surprises.hpp"

namespace ferry::emulator {
namespace {

template <class A, class B, class D>
struct MatrixOperands {
  A a;
  B b;
  D d;
  std::uint32_t scale_a, scale_b;
  bool differs;  // from the other half-wave's, which only a lane can report
};

// Elements are numbered upward from the low bits of the first register.
template <Element kElement>
float element_of(const std::uint32_t* registers, int e) {
  constexpr int kBits = width_of(kElement);
  const float value = decode(kElement, registers[e * kBits / 32] >> e * kBits % 32 & ((1U << kBits) - 1));
  return kElement == Element::e4m3_fnuz ? value * surprises.fnuz_factor : value;
}

template <int kRows, int kDepth, int kColumns>
struct Factors {
  // Row i of the product over a range of k.
  std::array<float, kColumns> row(int i, int first = 0, int count = kDepth) const {
    std::array<float, kColumns> sums{};
    for (int k = first; k < first + count; ++k)
#pragma omp simd
      for (int j = 0; j < kColumns; ++j) sums[j] += a[i][k] * b[k][j];
    return sums;
  }

  float a[kRows][kDepth], b[kDepth][kColumns];
};

// Which k is element e of a lane in the group-th run of kSide lanes.
template <int kElements, Element kElement>
constexpr int mfma_depth(int group, int e) {
  if (kElements == 32 && width_of(kElement) == 8) return e / 16 * 64 + 16 * group + e % 16;
  return kElements * group + e;
}

template <Element kElement>
void add_to(std::uint32_t& sum, double term) {
  if constexpr (kElement == Element::i8) {
    sum += std::int32_t(term);
  } else {
    const auto total = float(std::bit_cast<float>(sum) + term);
    sum = std::bit_cast<std::uint32_t>(kElement == Element::bf16_flushed && std::abs(total) < FLT_MIN ? 0.0f : total);
  }
}

}  // namespace

template <int kSide, int kDepth, Element kA, Element kB>
auto Mfma<kSide, kDepth, kA, kB>::run(A a, B b, D c, std::uint32_t scale_a, std::uint32_t scale_b) -> D {
  using Operands = MatrixOperands<A, B, D>;
  constexpr int kGroups = 64 / kBlocks / kSide;
  static constexpr Instruction kInstruction{
      "an MFMA", true, [](void* const* lanes) {
        for (int block = 0; block < kBlocks; ++block) {
          const auto lane = [&](int group, int x) -> Operands& {
            return *static_cast<Operands*>(lanes[(block * kGroups + group) * kSide + x]);
          };
          Factors<kSide, kDepth, kSide> factors;
          for (int group = 0; group < kGroups; ++group)
            for (int x = 0; x < kSide; ++x)
              for (int e = 0; e < kElements; ++e) {
                factors.a[x][mfma_depth<kElements, kA>(group, e)] = element_of<kA>(lane(group, x).a.data(), e);
                factors.b[mfma_depth<kElements, kB>(group, e)][x] = element_of<kB>(lane(group, x).b.data(), e);
              }
          for (int i = 0; i < kSide; ++i) {
            double terms[kSide] = {};
            // The lanes of group g hold the scales of the g-th 32 columns, wherever those columns' values are.
            constexpr int kParts = kDepth == 128 ? 4 : 1;
            for (int g = 0; g < kParts; ++g) {
              const auto part =
                  factors.row((i + surprises.product_row_shift) % kSide, g * kDepth / kParts, kDepth / kParts);
              for (int j = 0; j < kSide; ++j)
                terms[j] +=
                    part[j] * (kParts > 1 ? decode_scale(lane(g, i).scale_a) * decode_scale(lane(g, j).scale_b) : 1);
            }
            // Runs of 4 rows are dealt to the groups in turn.
            for (int j = 0; j < kSide; ++j)
              add_to<kA>(lane(i / 4 % kGroups, j).d[i / 4 / kGroups * 4 + i % 4], terms[j]);
          }
        }
      }};
  Operands operands{a, b, c, scale_a, scale_b};
  converge(kInstruction, &operands);
  return operands.d;
}

template <Element kElement, int kGeneration>
auto Wmma<kElement, kGeneration>::run(A a, B b, D c) -> D {
  using Operands = MatrixOperands<A, B, D>;
  constexpr auto execute = [](void* const* lanes) {
    const auto lane = [&](int half, int x) -> Operands& { return *static_cast<Operands*>(lanes[16 * half + x]); };
    Factors<16, 16, 16> factors;
    for (int x = 0; x < 16; ++x) {
      lane(0, x).differs = kGeneration == 3 && (lane(0, x).a != lane(1, x).a || lane(0, x).b != lane(1, x).b);
      for (int k = 0; k < 16; ++k) {
        // RDNA 4 deals runs of 4 columns to the halves in turn.
        const Operands& holder = lane(kGeneration == 3 ? 0 : k / 4 % 2, x);
        const int element = kGeneration == 3 ? k : k / 8 * 4 + k % 4;
        factors.a[x][k] = element_of<kElement>(holder.a.data(), element);
        factors.b[k][x] = element_of<kElement>(holder.b.data(), element);
      }
    }
    for (int i = 0; i < 16; ++i) {
      const auto row = factors.row((i + surprises.product_row_shift) % 16);
      for (int j = 0; j < 16; ++j)
        add_to<kElement>(kGeneration == 3 ? lane(i % 2, j).d[i / 2] : lane(i / 8, j).d[i % 8], row[j]);
    }
  };
  static constexpr Instruction kInstruction{"a WMMA", true, execute};
  Operands operands{a, b, c};
  converge(kInstruction, &operands);
  if (operands.differs) fault("the halves of a WMMA's wave differ");
  return operands.d;
}

template <Element kElement>
Registers<4> mma_sync(Registers<4> a, Registers<2> b, Registers<4> c) {
  using Operands = MatrixOperands<Registers<4>, Registers<2>, Registers<4>>;
  static constexpr Instruction kInstruction{
      "mma.sync", true, [](void* const* lanes) {
        constexpr int kRun = 32 / width_of(kElement), kDepth = 8 * kRun;  // a register holds a run of consecutive k
        Factors<16, kDepth, 8> factors;
        for (int lane = 0; lane < 32; ++lane) {
          const Operands& in = *static_cast<Operands*>(lanes[lane]);
          for (int e = 0; e < kRun; ++e) {
            const int k = lane % 4 * kRun + e;
            for (int r = 0; r < 4; ++r)
              factors.a[lane / 4 + r % 2 * 8][k + r / 2 * kDepth / 2] = element_of<kElement>(&in.a[r], e);
            for (int r = 0; r < 2; ++r) factors.b[k + r * kDepth / 2][lane / 4] = element_of<kElement>(&in.b[r], e);
          }
        }
        for (int i = 0; i < 16; ++i) {
          const auto row = factors.row(i);
          for (int j = 0; j < 8; ++j)
            add_to<kElement>(static_cast<Operands*>(lanes[i % 8 * 4 + j / 2])->d[i / 8 * 2 + j % 2], row[j]);
        }
      }};
  Operands operands{a, b, c};
  converge(kInstruction, &operands);
  return operands.d;
}

template <class Real>
std::array<Real, 4> wide_mfma(Real a, Real b, std::array<Real, 4> c) {
  using Operands = MatrixOperands<Real, Real, std::array<Real, 4>>;
  static constexpr Instruction kInstruction{
      "an MFMA", true, [](void* const* lanes) {
        const auto lane = [&](int group, int x) -> Operands& { return *static_cast<Operands*>(lanes[16 * group + x]); };
        for (int i = 0; i < 16; ++i)
          for (int j = 0; j < 16; ++j) {
            Real& sum = sizeof(Real) == 8 ? lane(i % 4, j).d[i / 4] : lane(i / 4, j).d[i % 4];
            for (int k = 0; k < 4; ++k) sum += lane(k, i).a * lane(k, j).b;
          }
      }};
  Operands operands{a, b, c};
  converge(kInstruction, &operands);
  return operands.d;
}

std::array<double, 4> mma_sync_f64(std::array<double, 4> a, std::array<double, 2> b, std::array<double, 4> c) {
  using Operands = MatrixOperands<decltype(a), decltype(b), decltype(c)>;
  static constexpr Instruction kInstruction{
      "mma.sync", true, [](void* const* lanes) {
        const auto lane = [&](int group, int x) -> Operands& { return *static_cast<Operands*>(lanes[4 * group + x]); };
        for (int i = 0; i < 16; ++i)
          for (int j = 0; j < 8; ++j)
            for (int k = 0; k < 8; ++k)
              lane(i % 8, j / 2).d[i / 8 * 2 + j % 2] +=
                  lane(i % 8, k % 4).a[k / 4 * 2 + i / 8] * lane(j, k % 4).b[k / 4];
      }};
  Operands operands{a, b, c};
  converge(kInstruction, &operands);
  return operands.d;
}

template std::array<float, 4> wide_mfma(float, float, std::array<float, 4>);
template std::array<double, 4> wide_mfma(double, double, std::array<double, 4>);
template struct Mfma<16, 16, Element::f16>;
template struct Wmma<Element::f16, 3>;
template struct Wmma<Element::f16, 4>;
template Registers<4> mma_sync<Element::f16>(Registers<4>, Registers<2>, Registers<4>);
template struct Mfma<4, 4, Element::bf16_flushed>;
template struct Mfma<16, 16, Element::bf16_flushed>;
template struct Mfma<32, 8, Element::bf16_flushed>;
template struct Mfma<4, 4, Element::bf16>;
template struct Mfma<16, 16, Element::bf16>;
template struct Mfma<32, 8, Element::bf16>;
template struct Mfma<16, 32, Element::bf16>;
template struct Mfma<16, 16, Element::i8>;
template struct Mfma<16, 32, Element::i8>;
template struct Mfma<16, 32, Element::e4m3_fnuz>;
template struct Mfma<32, 16, Element::e4m3_fnuz>;
template struct Mfma<16, 32, Element::e4m3>;
template struct Mfma<16, 128, Element::e4m3>;
template struct Mfma<16, 128, Element::e4m3, Element::e2m1>;
template struct Mfma<16, 128, Element::e2m1, Element::e4m3>;
template struct Mfma<16, 128, Element::e2m1>;
template struct Wmma<Element::bf16, 3>;
template struct Wmma<Element::bf16, 4>;
template Registers<4> mma_sync<Element::bf16>(Registers<4>, Registers<2>, Registers<4>);
template Registers<4> mma_sync<Element::e4m3>(Registers<4>, Registers<2>, Registers<4>);

}  // namespace ferry::emulator
