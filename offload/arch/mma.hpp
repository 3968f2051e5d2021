// A wave's matrix multiply-accumulate (MMA), sums[kRows, kColumns] += a[kRows, kDepth] * b[kColumns, kDepth]^T, and
// which lane holds which value. It needs no runtime's header, so it serves HIP and OpenMP alike.
//
// A product is unchanged by an order of columns that both operands share. So whatever the hardware's order, a lane's
// part of a row is taken to be one run of consecutive values, which one wide load fetches.
#pragma once

#include <concepts>

#include "offload/arch/matrix.hpp"

namespace ferry::mma {

using matrix::Register, matrix::Values;

template <class M>
concept Mma = requires(typename M::Sums& sums, const typename M::Run (&a)[M::kRuns], unsigned lane, int i) {
  M::multiply_add(sums, a, a[0]);  // all lanes must be active
  // The rows of a lane's runs of a and of its run of b, and the column at which they all start.
  { M::a_row(lane, i) + M::b_row(lane) + M::run_start(lane) } -> std::same_as<int>;
  // Where its sum i belongs. The sums of one row are kSums / kRuns consecutive ones.
  { M::sum_row(lane, i) + M::sum_column(lane, i) } -> std::same_as<int>;
  requires M::kLanes* M::kSums == M::kRows* M::kColumns&& M::kDepth % (sizeof(a[0]) / sizeof(typename M::Operand)) == 0;
  // A row's sums lie in kRowLanes lanes, kRowStep apart.
  requires M::kRowLanes* M::kSums == M::kColumns* M::kRuns&& M::kRowLanes* M::kRowStep <= M::kLanes;
};

/// The values of a run, for a type of 4 or 8 bytes.
template <class T>
FERRY_IN_KERNEL Values<T, 16 / sizeof(T)> values_of(const Values<Register, 4>& run) {
  return __builtin_bit_cast(Values<T, 16 / sizeof(T)>, run);
}

/// NVIDIA's mma.sync, which has no f32.
template <class T>
struct Nvidia {
  static constexpr int kLanes = 32, kRows = 16, kColumns = 8, kDepth = 64 / sizeof(T), kRuns = 2;
  static constexpr int kSums = 4, kRowLanes = 4, kRowStep = 1;
  using Operand = T;
  using Run = Values<Register, 4>;
  using Sums = Values<RealOf<T>, kSums>;

  static constexpr int a_row(unsigned lane, int run) { return int(lane / 4) + 8 * run; }
  static constexpr int b_row(unsigned lane) { return int(lane / 4); }
  static constexpr int run_start(unsigned lane) { return int(lane % 4) * (kDepth / 4); }
  static constexpr int sum_row(unsigned lane, int i) { return a_row(lane, i / 2); }
  static constexpr int sum_column(unsigned lane, int i) { return 2 * int(lane % 4) + i % 2; }

  static FERRY_IN_KERNEL void multiply_add(Sums& sums, const Run (&a)[2], const Run& b) {
    if constexpr (sizeof(T) == 8) {
      const auto upper = values_of<T>(a[0]), lower = values_of<T>(a[1]);
      matrix::mma_m16n8k8(sums, {{upper.value[0], lower.value[0], upper.value[1], lower.value[1]}}, values_of<T>(b));
    } else {
      FERRY_UNROLL_4 for (int w = 0; w < 4; w += 2) {
        matrix::mma_m16n8k16(T{}, sums, {{a[0].value[w], a[1].value[w], a[0].value[w + 1], a[1].value[w + 1]}},
                             {{b.value[w], b.value[w + 1]}});
      }
    }
  }
};

/// f32 by NVIDIA's f64 instruction, whose rate on some GPUs is that of f32 multiply-adds, and is easier to reach.
struct Widened : Nvidia<double> {
  static constexpr int kDepth = 16;
  using Operand = float;

  static constexpr int run_start(unsigned lane) { return int(lane % 4) * 4; }

  static FERRY_IN_KERNEL void multiply_add(Sums& sums, const Run (&a)[2], const Run& b) {
    const auto upper = values_of<float>(a[0]), lower = values_of<float>(a[1]), right = values_of<float>(b);
    FERRY_UNROLL_4 for (int i = 0; i < 4; i += 2) {
      matrix::mma_m16n8k8(sums, {{upper.value[i], lower.value[i], upper.value[i + 1], lower.value[i + 1]}},
                          {{right.value[i], right.value[i + 1]}});
    }
  }
};

/// CDNA's MFMA. AMD's instructions leave a lane one column of the result, which exchanging the operands makes a row.
template <class T>
struct Cdna {
  static constexpr int kLanes = 64, kRows = 16, kColumns = 16, kDepth = 64 / sizeof(T), kRuns = 1;
  static constexpr int kSums = 4, kRowLanes = 4, kRowStep = 16;
  using Operand = T;
  using Run = Values<Register, 4>;
  using Sums = Values<RealOf<T>, kSums>;

  static constexpr int a_row(unsigned lane, int) { return int(lane % 16); }
  static constexpr int b_row(unsigned lane) { return int(lane % 16); }
  static constexpr int run_start(unsigned lane) { return int(lane / 16) * (kDepth / 4); }
  static constexpr int sum_row(unsigned lane, int) { return int(lane % 16); }
  static constexpr int sum_column(unsigned lane, int i) {
    if (sizeof(T) == 8) return int(lane / 16) + 4 * i;
    return 4 * int(lane / 16) + i;
  }

  static FERRY_IN_KERNEL void multiply_add(Sums& sums, const Run (&a)[1], const Run& b) {
    if constexpr (sizeof(T) > 2) {
      const auto left = values_of<T>(a[0]), right = values_of<T>(b);
      FERRY_UNROLL_4 for (int i = 0; i < kDepth / 4; ++i) matrix::mfma_16x16x4(sums, right.value[i], left.value[i]);
    } else {
      FERRY_UNROLL_4 for (int w = 0; w < 4; w += 2) {
        matrix::mfma_16x16x16(T{}, sums, {{b.value[w], b.value[w + 1]}}, {{a[0].value[w], a[0].value[w + 1]}});
      }
    }
  }
};

/// RDNA 3's WMMA of 16-bit types, likewise exchanged. Both halves of the wave hold all of each operand.
template <class T>
struct Rdna3 {
  static constexpr int kLanes = 32, kRows = 16, kColumns = 16, kDepth = 16, kRuns = 1;
  static constexpr int kSums = 8, kRowLanes = 2, kRowStep = 16;
  using Operand = T;
  using Run = Values<Register, 8>;
  using Sums = Values<RealOf<T>, kSums>;

  static constexpr int a_row(unsigned lane, int) { return int(lane % 16); }
  static constexpr int b_row(unsigned lane) { return int(lane % 16); }
  static constexpr int run_start(unsigned) { return 0; }
  static constexpr int sum_row(unsigned lane, int) { return int(lane % 16); }
  static constexpr int sum_column(unsigned lane, int i) { return 2 * i + int(lane / 16); }

  static FERRY_IN_KERNEL void multiply_add(Sums& sums, const Run (&a)[1], const Run& b) {
    matrix::wmma_16x16x16(T{}, sums, b, a[0]);
  }
};

/// RDNA 4's, whose halves share each operand between them.
template <class T>
struct Rdna4 : Rdna3<T> {
  using Run = Values<Register, 4>;

  static constexpr int run_start(unsigned lane) { return int(lane / 16) * 8; }
  static constexpr int sum_column(unsigned lane, int i) { return int(lane / 16) * 8 + i; }

  static FERRY_IN_KERNEL void multiply_add(typename Rdna3<T>::Sums& sums, const Run (&a)[1], const Run& b) {
    matrix::wmma_16x16x16(T{}, sums, b, a[0]);
  }
};

/// One of the two values in a register.
FERRY_IN_KERNEL float widen(bf16, Register pair, int half) { return float_of(half ? pair & 0xFFFF0000 : pair << 16); }
FERRY_IN_KERNEL float widen(f16, Register pair, int half) {
#if defined(__clang__) && (defined(__AMDGPU__) || defined(__NVPTX__))
  return __builtin_bit_cast(_Float16, std::uint16_t(pair >> 16 * half));
#else
  return from_f16(std::uint16_t(pair >> 16 * half));
#endif
}

/// Multiply-adds, for a wave of any width with no such instruction. On the host that is one lane.
template <class T, int kWidth>
struct Plain {
  static constexpr int kLanes = kWidth, kColumns = kWidth < 4 ? kWidth : 4, kRows = kWidth / kColumns;
  static constexpr int kDepth = 16 / sizeof(T), kRuns = 1, kSums = 1, kRowLanes = kColumns, kRowStep = 1;
  using Operand = T;
  using Run = Values<Register, 4>;
  using Sums = Values<RealOf<T>, kSums>;

  static constexpr int a_row(unsigned lane, int) { return int(lane / kColumns); }
  static constexpr int b_row(unsigned lane) { return int(lane % kColumns); }
  static constexpr int run_start(unsigned) { return 0; }
  static constexpr int sum_row(unsigned lane, int) { return a_row(lane, 0); }
  static constexpr int sum_column(unsigned lane, int) { return b_row(lane); }

  static FERRY_IN_KERNEL void multiply_add(Sums& sums, const Run (&a)[1], const Run& b) {
    if constexpr (sizeof(T) > 2) {
      const auto left = values_of<T>(a[0]), right = values_of<T>(b);
      FERRY_UNROLL_4 for (int i = 0; i < kDepth; ++i) sums.value[0] += left.value[i] * right.value[i];
    } else {
      FERRY_UNROLL_4 for (int w = 0; w < 4; ++w) {
        sums.value[0] += widen(T{}, a[0].value[w], 0) * widen(T{}, b.value[w], 0);
        sums.value[0] += widen(T{}, a[0].value[w], 1) * widen(T{}, b.value[w], 1);
      }
    }
  }
};

/// A lane's run of the row that starts at `row`, on a 16-byte boundary.
template <Mma M>
FERRY_IN_KERNEL typename M::Run load_run(const typename M::Operand* row, unsigned lane) {
  typename M::Run run;
  __builtin_memcpy(&run, __builtin_assume_aligned(row + M::run_start(lane), 16), sizeof run);
  return run;
}

/// Joins the values of the lanes that share a row, and gives all of them the result. `across(value, mask)` gives the
/// value of the lane whose number differs by that mask.
template <Mma M, class T, class Join, class Across>
FERRY_IN_KERNEL T reduce_row(T value, Join join, Across across) {
  FERRY_UNROLL_4 for (int step = 1; step < M::kRowLanes; step *= 2) value =
      join(value, across(value, step * M::kRowStep));
  return value;
}

}  // namespace ferry::mma
