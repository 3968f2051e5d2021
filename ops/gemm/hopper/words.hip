// `gemm` in f64 and f32 on Hopper, both by the f64 matrix instruction. Its copies take any strides.
#include "ops/gemm/cost.hpp"
#include "ops/gemm/hopper/band.hpp"

namespace ferry::tuned::gemms {
namespace {

constexpr int kThreads = 3 * kGroupThreads, kMostSlots = 8;

/// Of a, or of b^T. A stage keeps its layout: lines are its rows, or if `turned`, its columns.
template <class T>
struct Operand {
  static Operand of(const ConstView& view) {
    const bool turned = ferry::gemms::Lines{view}.turned;
    const Index along = view.stride(turned ? 1 : 2), across = view.stride(turned ? 2 : 1);
    const auto bits = std::uintptr_t(view.data()) / sizeof(T) | view.stride(0) * (view.extent(0) > 1) | across |
                      view.extent(turned ? 1 : 2);
    return {static_cast<const T*>(view.data()),        view.stride(0), along, across, turned,
            along == 1 && bits % (16 / sizeof(T)) == 0};
  }

  const T* data;
  Index batch, along, across;
  bool turned, whole_quads;
};

template <class T>
struct Parameters {
  Job<T> job;
  Operand<T> a, b;
};

/// Lines are padded, so that an Mma's lanes read different banks.
template <class T, int kRows, int kDepth>
struct alignas(16) Stage {
  static constexpr int kPitch = kDepth + 4, kTurnedPitch = kRows + 32 / sizeof(T);

  /// By a warpgroup. What lies past `depth` becomes zeros, and rows past the last hold anything.
  FERRY_DEVICE void fill(const Operand<T>& from, const T* origin, int rows, int depth) {
    constexpr int kRun = 16 / sizeof(T);
    if (from.turned && from.whole_quads) {
      copy<kRows, kTurnedPitch, kRun, true>(from, origin, depth, rows);
    } else if (from.turned) {
      copy<kRows, kTurnedPitch, 1, true>(from, origin, depth, rows);
    } else if (from.whole_quads) {
      copy<kDepth, kPitch, kRun, false>(from, origin, rows, depth);
    } else {
      copy<kDepth, kPitch, 1, false>(from, origin, rows, depth);
    }
  }

  template <int kLength, int kApart, int kRun, bool kTurned>
  FERRY_DEVICE void copy(const Operand<T>& from, const T* origin, int lines, int length) {
    constexpr int kAbreast = kLength / kRun, kStep = kGroupThreads / kAbreast;
    const int place = int(threadIdx.x % kAbreast) * kRun, first = int(threadIdx.x / kAbreast);
    if (kTurned && place >= length) return;
    const T* source = origin + first * from.across + (kRun > 1 ? place : place * from.along);
    T* target = values + first * kApart + place;
    const int end = kTurned ? (lines + 7) & ~7 : lines;
#pragma unroll 4
    for (int line = first; line < end; line += kStep, source += kStep * from.across, target += kStep * kApart)
      hopper::copy_or_clear<kRun * sizeof(T)>(target, source, kTurned ? line < lines : place < length);
  }

  /// A lane's place in it, and the steps from there.
  struct Reader {
    FERRY_DEVICE Reader(bool turned, int top)
        : down(turned ? 1 : kPitch),
          along(turned ? kTurnedPitch : 1),
          own((top + line()) * down + line_lane() * along) {}
    FERRY_DEVICE double at(const Stage& stage, int row, int column) const {
      return stage.values[own + row * down + column * along];
    }
    int down, along, own;
  };

  T values[greater(kRows * kPitch, kDepth* kTurnedPitch)];
};

template <class T, int kNumber>
struct Words {
  static constexpr int kRows = kTilesOfWords[kNumber].rows, kColumns = kTilesOfWords[kNumber].columns;
  static constexpr int kDepth = kTilesOfWords[kNumber].depth, kAbreast = kTilesOfWords[kNumber].across;
  static constexpr int kDown = kRows * kAbreast / kMultiplyingWaves / 16, kAcross = kColumns / kAbreast / 8;
  static_assert(8 * kAcross <= Band<T>::kMostColumns);

  struct Slot {
    Stage<T, kRows, kDepth> a;
    Stage<T, kColumns, kDepth> b;
  };
  static constexpr int kSlots = lesser(int((194 << 10) / sizeof(Slot)), kMostSlots);
  struct Shared {
    Slot slots[kSlots];
    Band<T> bands[kMultiplyingWaves];
    Signals signals[kSlots];
  };
  using Totals = matrix::Values<double, 4>[kDown][kAcross];

  static FERRY_DEVICE void copy(const Parameters<T>& p, Shared& shared) {
    Cursor at;
    for_each_item<kRows, kColumns>(p.job, [&](const Item& item) {
      const auto start = [&](const Operand<T>& of, int row) {
        return of.data + (item.batch * of.batch + (of.turned ? row : item.first) * of.along +
                          (of.turned ? item.first : row) * of.across);
      };
      const auto step = [](const Operand<T>& of) { return kDepth * (of.turned ? of.across : of.along); };
      const T *a = start(p.a, item.row), *b = start(p.b, item.column);
      const int rows = lesser(p.job.m - item.row, kRows), columns = lesser(p.job.n - item.column, kColumns);
#pragma unroll 1
      for (int left = item.depth; left > 0; left -= kDepth, a += step(p.a), b += step(p.b), at = at.next(kSlots)) {
        shared.signals[at.slot].empty.wait(at.phase ^ 1);
        shared.slots[at.slot].a.fill(p.a, a, rows, lesser(left, kDepth));
        shared.slots[at.slot].b.fill(p.b, b, columns, lesser(left, kDepth));
        shared.signals[at.slot].full.arrive_after_copies();
      }
    });
    hopper::finish_copies();
  }

  static FERRY_DEVICE void work(const Parameters<T>& p, Shared& shared) {
    const int wave = agreed(wave_index() - 4), top = wave / kAbreast * 16 * kDown, left = wave % kAbreast * 8 * kAcross;
    const typename Stage<T, kRows, kDepth>::Reader of_a{p.a.turned, top};
    const typename Stage<T, kColumns, kDepth>::Reader of_b{p.b.turned, left};
    Cursor at;
    for_each_item<kRows, kColumns>(p.job, [&](const Item& item) {
      const int rows = p.job.m - item.row - top, columns = lesser(p.job.n - item.column - left, 8 * kAcross);
      Totals sums = {};
      const auto add = [&](const Slot& slot, int first) {
        matrix::Values<double, 2> rights[kAcross];
#pragma unroll
        for (int j = 0; j < kAcross; ++j)
          rights[j] = {{of_b.at(slot.b, 8 * j, first), of_b.at(slot.b, 8 * j, first + 4)}};
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          matrix::Values<double, 4> lefts;
#pragma unroll
          for (int r = 0; r < 4; ++r) lefts.value[r] = of_a.at(slot.a, 16 * i + r % 2 * 8, first + r / 2 * 4);
#pragma unroll
          for (int j = 0; j < kAcross; ++j) matrix::mma_m16n8k8(sums[i][j], lefts, rights[j]);
        }
      };
#pragma unroll 1
      for (int depth = item.depth; depth > 0; depth -= kDepth, at = at.next(kSlots)) {
        shared.signals[at.slot].full.wait(at.phase);
        if (rows > 0 && columns > 0 && depth >= kDepth) {
#pragma unroll
          for (int first = 0; first < kDepth; first += 8) add(shared.slots[at.slot], first);
        } else if (rows > 0 && columns > 0) {
#pragma unroll 1
          for (int first = 0; first < depth; first += 8) add(shared.slots[at.slot], first);
        }
        shared.signals[at.slot].empty.arrive();
      }
#pragma unroll 1
      for (int band = 0; band < kDown && 16 * band < rows && columns > 0; ++band) {
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          if (i != band) continue;
#pragma unroll
          for (int j = 0; j < kAcross; ++j) shared.bands[wave].take(j, sums[i][j], p.job.out.alpha);
        }
        shared.bands[wave].store(p.job.out, {item.matrix, item.row + top + 16 * band, item.column + left,
                                             lesser(rows - 16 * band, 16), columns});
      }
    });
  }
};

template <class T, int kNumber>
__global__ __launch_bounds__(kThreads, 1) void multiply_tiles(const __grid_constant__ Parameters<T> p) {
  using Loop = Words<T, kNumber>;
  auto& shared = dynamic_shared<typename Loop::Shared>();
  if (threadIdx.x < Loop::kSlots) {
    shared.signals[threadIdx.x].full.initialise(kGroupThreads);
    shared.signals[threadIdx.x].empty.initialise(2 * kGroupThreads);
  }
  barrier();
  begin_kernel();
  if (agreed(int(threadIdx.x / kGroupThreads)) == 0) {
    hopper::shrink_registers<72>();
    Loop::copy(p, shared);
  } else {
    hopper::grow_registers<216>();
    Loop::work(p, shared);
  }
}

template <class T, int kNumber = 0>
void launch(Pass& pass, int tile, const Parameters<T>& p) {
  if constexpr (kNumber < std::size(kTilesOfWords)) {
    if (tile != kNumber) return launch<T, kNumber + 1>(pass, tile, p);
    pass.launch("gemm", multiply_tiles<T, kNumber>,
                p.job.shape(pass, kThreads, sizeof(typename Words<T, kNumber>::Shared)), p);
  }
}

}  // namespace

void multiply_words(Pass& pass, const GemmCall& g, const Plan& plan, void* partial) {
  const auto in = [&]<class T>(T) {
    launch<T>(pass, plan.tile,
              {Job<T>::of(g, plan, partial), Operand<T>::of(g.a), Operand<T>::of(g.b.transpose(1, 2))});
  };
  g.a.type() == Type::f64 ? in(double{}) : in(float{});
}

}  // namespace ferry::tuned::gemms
