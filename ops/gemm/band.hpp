// A wave's sums leave through team memory, a band at a time. So the code that follows them is there once and
// not once for each register, and neighbouring lanes write neighbouring elements, whatever the Mma's layout.
#pragma once

#include "offload/omp/stage.hpp"
#include "ops/gemm/output.hpp"

namespace ferry::gemms {

/// Where a band lies in c, and how much of it is inside: possibly nothing.
struct Corner {
  Index batch, row, column;
  int rows, columns;
};

template <class Real, int kRows, int kColumns>
struct Band {
  static_assert(kRows <= 32 && kColumns <= 32, "a lane's elements are to lie in one row or column");
  static constexpr int kPitch = kColumns + 8;  // so that an Mma's rows lie in different banks
  static constexpr int kOwn = kRows * kColumns / wave::kWidth, kRun = 16 / sizeof(Real);

  /// Takes the `number`-th band of a wave's sums, counting along their rows.
  template <class M, int kHeight, int kWidth>
  FERRY_INLINE void take(const team::Sums<M, kHeight, kWidth>& sums, int number, Real factor, unsigned lane) {
    constexpr int kDown = kRows / M::kRows, kAcross = kColumns / M::kColumns, kAbreast = kWidth / kColumns;
    FERRY_UNROLL for (int band = 0; band < kHeight / kRows * kAbreast; ++band) {
      if (band != number) continue;
      FERRY_UNROLL_ALL for (int part = 0; part < kDown * kAcross; ++part) {
        const int i = part / kAcross, j = part % kAcross;
        FERRY_UNROLL for (int s = 0; s < M::kSums; ++s) {
          values[(i * M::kRows + M::sum_row(lane, s)) * kPitch + j * M::kColumns + M::sum_column(lane, s)] =
              factor * Real(sums.parts[band / kAbreast * kDown + i][band % kAbreast * kAcross + j].value[s]);
        }
      }
    }
  }

  /// Adds `factor` times elements of `from`, many of whose loads are in flight at once.
  FERRY_INLINE void add(const Output<Real>& out, const Matrices& from, Real factor, const Corner& at, unsigned lane) {
    constexpr int kBatch = lesser(kOwn, 64 / int(sizeof(Real)));
    const Steps steps{out};
    const int down = steps.down, across = steps.across;
#pragma GCC unroll 1
    for (int first = 0; first < kOwn; first += kBatch) {
      lane = team::fresh(lane) % wave::kWidth;
      const auto [row, column] = own(out, first, lane);
      const int place = row * kPitch + column, step = down * kPitch + across;
      const auto gather = [&]<class T>(const T* array, T(&held)[kBatch]) FERRY_INLINED {
        const T* next =
            array + from.at(at.batch, at.row + lesser(row, at.rows - 1), at.column + lesser(column, at.columns - 1));
        const int room = down ? at.rows - row : at.columns - column;
        FERRY_UNROLL for (int i = 0; i < kBatch; ++i) {
          held[i] = *next;
          if ((i + 1) * (down + across) < room) next += steps.in(from);
        }
      };
      Real terms[kBatch];
      if (sizeof(Real) == 8 || out.type == Type::f32) {
        gather(static_cast<const Real*>(from.data), terms);
      } else {
        std::uint16_t halves[kBatch];
        gather(static_cast<const std::uint16_t*>(from.data), halves);
        FERRY_UNROLL for (int i = 0; i < kBatch; ++i) {
          terms[i] = out.type == Type::f16 ? mma::widen(f16{}, halves[i], 0) : from_bf16(halves[i]);
        }
      }
      FERRY_UNROLL for (int i = 0; i < kBatch; ++i) values[place + i * step] += factor * terms[i];
    }
  }

  /// All of the epilogue but alpha.
  FERRY_INLINE void finish(const Output<Real>& out, const Corner& at, unsigned lane) {
#pragma GCC unroll 1
    for (int term = 0; term < 3; ++term) {
      if (term == 2 && out.activation != Activation::identity) {
#pragma GCC unroll 1
        for (int i = 0; i < kOwn; ++i) {
          const auto [row, column] = own(out, i, lane);
          values[row * kPitch + column] = activated(out.activation, values[row * kPitch + column]);
        }
      }
      const auto pick = [&](auto member) FERRY_INLINED {
        const auto of_c = out.c.*member, of_bias = out.bias.*member, of_addend = out.addend.*member;
        return term == 0 ? of_c : term == 1 ? of_bias : of_addend;
      };
      const Matrices from{pick(&Matrices::data), pick(&Matrices::batch), pick(&Matrices::row), pick(&Matrices::column)};
      if (term == 0 ? out.beta != 0 : from.data != nullptr) add(out, from, term == 0 ? out.beta : 1, at, lane);
    }
  }

  /// With `runs`, kRun elements at once: c's rows start and end on boundaries of as many.
  FERRY_INLINE void store(const Output<Real>& out, const Corner& at, bool runs, unsigned lane) const {
    const Index origin = out.c.at(at.batch, at.row, at.column);
    if (!runs) {
      const auto [row, column] = own(out, 0, lane);
      if (row >= at.rows || column >= at.columns) return;
      const Steps steps{out};
      const int room = steps.down ? at.rows - row : lesser(at.columns, kColumns) - column;
      const Index first = origin + out.c.row * row + out.c.column * column;
      out.write_each(first, steps.in(out.c), ((room - 1) >> __builtin_ctz(steps.down + steps.across)) + 1,
                     &values[row * kPitch + column], steps.down * kPitch + steps.across);
      return;
    }
    const int column = lane % (kColumns / kRun) * kRun;
    if (column >= at.columns) return;
#pragma GCC unroll 1
    for (int row = lane / (kColumns / kRun); row < at.rows; row += wave::kWidth / (kColumns / kRun)) {
      const Quad run = load_quad(&values[row * kPitch + column]);
      const Index place = origin + out.c.row * unsigned(row) + column;
      if (sizeof(Real) == 8 || out.type == Type::f32) {
        *reinterpret_cast<Quad*>(static_cast<Real*>(out.c.data) + place) = run;
      } else {
        const auto pair = [&](int i) FERRY_INLINED -> std::uint64_t {
          const float low = float_of(run[i]), high = float_of(run[i + 1]);
          return out.type == Type::f16 ? narrow_f16(low, high) : narrow_bf16(low, high);
        };
        *reinterpret_cast<std::uint64_t*>(static_cast<bf16*>(out.c.data) + place) = pair(0) | pair(2) << 32;
      }
    }
  }

  // The lanes lie along whichever of c's strides is shorter.
  static FERRY_INLINE bool by_columns(const Output<Real>& out) { return out.c.row < out.c.column; }
  // From one of a lane's elements to the next.
  struct Steps {
    FERRY_INLINE explicit Steps(const Output<Real>& out)
        : down(by_columns(out) ? 0 : wave::kWidth / kColumns), across(by_columns(out) ? wave::kWidth / kRows : 0) {}
    FERRY_INLINE Index in(const Matrices& matrices) const { return down * matrices.row + across * matrices.column; }
    int down, across;
  };
  // A lane's i-th element.
  static FERRY_INLINE std::pair<int, int> own(const Output<Real>& out, int i, unsigned lane) {
    const unsigned e = lane + i * wave::kWidth;
    return by_columns(out) ? std::pair<int, int>{e % kRows, e / kRows}
                           : std::pair<int, int>{e / kColumns, e % kColumns};
  }

  alignas(16) Real values[kRows * kPitch];
};

}  // namespace ferry::gemms
