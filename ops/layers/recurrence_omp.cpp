#include "ops/arithmetic/evaluate.hpp"
#include "ops/common/nest.hpp"
#include "ops/layers/recurrence.hpp"

namespace ferry {
namespace {

// With no teams, one thread does a team's work.
template <class Real>
struct RecurrenceKernel {
  static constexpr int kThreads = wave::kWidth > 1 ? 256 : 1, kRows = 4, kArrays = RecurrenceCall::kArrays;

  struct Block {
    FERRY_INLINE Real& operator()(Index i, Index j) const { return data[i * row + j * column]; }
    Real* data;
    Index row, column;
  };
  struct Place {
    Index step, direction, row;
  };

  FERRY_INLINE Block block(const CellPart& columns, const Place& at) const {
    const int a = int(columns.array);
    const Index row = picked(strides[2], a), column = picked(strides[3], a);
    return {picked(arrays, a) + at.step * picked(strides[0], a) + at.direction * picked(strides[1], a) + at.row * row +
                columns.first * column,
            row, column};
  }

  FERRY_INLINE void run(Index item, unsigned thread = 0) const {
    const Index direction = item % directions, row = item / directions * kRows,
                rows = lesser<Index>(batch - row, kRows);
    for (Index turn = 0; turn < steps; ++turn)
      for (const Assignment* a = assignments; a < assignments + count; ++a) {
        if (a->kind == Assignment::once && turn > 0) continue;
        const Place at{direction == 1 || reversed ? steps - 1 - turn : turn, direction, row};
        a->kind == Assignment::product ? multiply(*a, at, rows, thread) : assign(*a, at, rows, thread);
        if constexpr (kThreads > 1) team::barrier();
      }
  }

  FERRY_INLINE void multiply(const Assignment& a, const Place& at, Index rows, unsigned thread) const {
    const Block to = block(a.to, at), left = block(a.from[0], at), start = block(a.from[1], at);
#pragma GCC unroll 1
    for (Index j = thread; j < a.width; j += kThreads) {
      const Real* right = weights + at.direction * hidden * pitch + a.weights + j;
      Real sums[kRows] = {};
#pragma GCC unroll 8
      for (Index k = 0; k < hidden; ++k) {
        FERRY_UNROLL for (int r = 0; r < kRows; ++r) sums[r] += left(lesser<Index>(r, rows - 1), k) * right[k * pitch];
      }
      FERRY_UNROLL for (int r = 0; r < kRows; ++r) {
        if (r < rows) to(r, j) = start(r, j) + sums[r];
      }
    }
  }

  FERRY_INLINE void assign(const Assignment& a, const Place& at, Index rows, unsigned thread) const {
    const Formula formula = a.terms;
#pragma GCC unroll 1
    for (Index e = thread; e < rows * a.width; e += kThreads) {
      const Index r = e / a.width, j = e - r * a.width;
      Real inputs[Formula::kInputs];
      FERRY_UNROLL for (int i = 0; i < Formula::kInputs; ++i) inputs[i] = block(a.from[i], at)(r, j);
      block(a.to, at)(r, j) = evaluate(formula, inputs);
    }
  }

  Real* arrays[kArrays];
  Index strides[4][kArrays];
  const Real* weights;
  const Assignment* assignments;
  Index count, steps, directions, batch, hidden, pitch;
  bool reversed;
};

template <class Real>
struct RecurrenceTeams {
  using Arguments = RecurrenceKernel<Real>;
  static constexpr int kThreads = 256, kRegisters = 255;
  struct Memory {};
  static FERRY_INLINE void run(const Arguments& kernel, Memory&, Index item, unsigned thread) {
    kernel.run(item, thread);
  }
};

template <class Real>
struct RecurrenceThreads {
  FERRY_INLINE void run(Index item) const {
    if constexpr (wave::kWidth == 1) kernel.run(item);
  }
  RecurrenceKernel<Real> kernel;
};

template <class Real>
void launch_recurrence(const Launch& launch, const RecurrenceCall& c) {
  const Shape& shape = c.arrays[c.out].extents();
  RecurrenceKernel<Real> k{{},
                           {},
                           static_cast<const Real*>(c.weights.data()),
                           c.assignments,
                           c.count,
                           shape[0],
                           shape[1],
                           shape[2],
                           shape[3],
                           c.weights.extent(2),
                           c.reversed};
  for (int a = 0; a < c.kArrays; ++a) {
    k.arrays[a] = static_cast<Real*>(const_cast<void*>(c.arrays[a].data()));
    for (int d = 0; d < 4; ++d) k.strides[d][a] = c.arrays[a].stride(d);
  }
  const Index items = k.directions * ceil_div(k.batch, k.kRows);
  launch.has_teams() ? team::launch<RecurrenceTeams<Real>>(launch, items, k)
                     : launch_threads(launch, items, 0, RecurrenceThreads<Real>{k});
}

}  // namespace

void recurrence_omp(const Launch& launch, const RecurrenceCall& call) {
  if (launch.has_host_loops()) return recurrence_on_host(launch, call);
  (call.weights.type() == Type::f64 ? launch_recurrence<double> : launch_recurrence<float>)(launch, call);
}

}  // namespace ferry
