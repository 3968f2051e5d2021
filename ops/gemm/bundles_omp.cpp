// `gemm` for batches of small matrices in 16 bits. A team copies the bytes of a few whole products to team memory as
// they lie, 16 at a time whatever the sizes. Its waves pick their operands from there, and leave c to be copied back.
#include "offload/alignment.hpp"
#include "offload/omp/team.hpp"
#include "ops/gemm/divisor.hpp"
#include "ops/gemm/output.hpp"
#include "ops/gemm/tiles.hpp"

namespace ferry::gemms {
namespace {

constexpr unsigned kBundleBytes = 25 << 10, kLineBytes = 128;

// Of a, b^T or c, in bytes.
struct Stretch {
  Stretch(const ConstView& view, unsigned place)
      : data(static_cast<std::byte*>(const_cast<void*>(view.data()))),
        batch(step(view, 0)),
        row(step(view, 1)),
        column(step(view, 2)),
        span(unsigned(view[0].bytes())),
        place(place),
        in_runs(column == 2 && rows_aligned(view) && view.extent(2) % 8 == 0) {}
  static unsigned step(const ConstView& view, int d) { return view.extent(d) > 1 ? unsigned(2 * view.stride(d)) : 0; }
  FERRY_INLINE unsigned bytes(unsigned count) const { return (count - 1) * batch + span; }
  /// Where the next array can go.
  unsigned end(unsigned count) const { return place + unsigned(round_up(bytes(count) + 14, kLineBytes)); }

  std::byte* data;
  unsigned batch, row, column, span;
  unsigned place;    // in team memory
  unsigned in_runs;  // whether its rows are whole Quads
};

template <class T>
struct BundleKernel {
  static constexpr int kThreads = 128, kRegisters = 128, kWaves = kThreads / wave::kWidth;
  using M = team::MmaFor<T>;
  using Half [[gnu::may_alias]] = std::uint16_t;
  using Pair [[gnu::may_alias]] = std::uint32_t;
  static constexpr int kRun = sizeof(typename M::Run) / 2, kParts = M::kDepth / kRun;
  static constexpr int kDown = kWaveTileRows / M::kRows, kAcross = kWaveTileColumns / M::kColumns;

  struct Arguments {
    Stretch a, b, c;
    Index batches;
    Divisor strips, bands;
    int m, n, k;
    unsigned count;
    float alpha, beta;
  };
  struct Memory {
    // Quads change places within a line, so that rows of a whole number of lines start in different banks.
    template <class Unit>
    FERRY_INLINE Unit& at(unsigned byte) {
      return *reinterpret_cast<Unit*>(bytes + (byte ^ (byte >> 3 & 0x70)));
    }
    alignas(kLineBytes) std::byte bytes[kBundleBytes];
  };

  // Gives the place of the first matrix.
  template <bool kBack = false>
  static FERRY_INLINE unsigned copy(const Stretch& of, Index first, unsigned count, Memory& memory, unsigned thread) {
    constexpr int kInFlight = 6;
    const unsigned begin = unsigned(std::uintptr_t(of.data + first * of.batch)) % 16, end = begin + of.bytes(count);
    std::byte* origin = of.data + first * of.batch - begin;
    const unsigned low = (begin + 15) & ~15U, high = greater(end & ~15U, low);
    if (const unsigned byte = thread < 8 ? 2 * thread : high + 2 * (thread - 8);
        byte >= begin && byte < (thread < 8 ? lesser(low, end) : end)) {
      Half &far = *reinterpret_cast<Half*>(origin + byte), &near = memory.template at<Half>(of.place + byte);
      kBack ? far = near : near = far;
    }
#pragma GCC unroll 1
    for (unsigned byte = low + 16 * thread; byte < high; byte += 16 * kThreads * (kBack ? 1 : kInFlight)) {
      if constexpr (kBack) {
        *reinterpret_cast<Quad*>(origin + byte) = memory.template at<Quad>(of.place + byte);
      } else {
        Quad quads[kInFlight];
        FERRY_UNROLL for (int i = 0; i < kInFlight; ++i) quads[i] =
            load_quad(origin + lesser(byte + 16 * kThreads * i, high - 16));
        FERRY_UNROLL for (int i = 0; i < kInFlight; ++i) {
          if (const unsigned own = byte + 16 * kThreads * i; own < high)
            memory.template at<Quad>(of.place + own) = quads[i];
        }
      }
    }
    return of.place + begin;
  }

  // A lane's columns of one step: a run, if an operand can be read so. Otherwise the lanes that share a row take its
  // elements in turn, and so read neighbours.
  struct Columns {
    FERRY_INLINE Columns(const Arguments& g, int first, unsigned lane)
        : has_rest(g.a.in_runs || g.b.in_runs || g.k - first > M::kDepth / 2) {
      const bool in_runs = g.a.in_runs || g.b.in_runs;
      const int start = first + (in_runs ? M::run_start(lane) : M::run_start(lane) / kRun), step = in_runs ? 1 : kParts;
      FERRY_UNROLL for (int e = 0; e < kRun; ++e) {
        numbers[e] = unsigned(lesser(start + e * step, g.k - 1));
        masks[e / 2] |= start + e * step < g.k ? 0xFFFFU << e % 2 * 16 : 0;
      }
    }
    // Row `row_of(i)` goes to runs[i].
    template <int kCount, class RowOf>
    FERRY_INLINE void read(Memory& memory, const Stretch& of, unsigned origin, RowOf row_of,
                           typename M::Run* runs) const {
      if (of.in_runs) {
        FERRY_UNROLL for (int i = 0; i < kCount * kRun / 8; ++i) {
          const int w = i % (kRun / 8) * 4;
          const Quad quad =
              memory.template at<Quad>(origin + row_of(i / (kRun / 8)) * of.row + (2 * numbers[2 * w] & ~15));
          FERRY_UNROLL for (int j = 0; j < 4; ++j) runs[i / (kRun / 8)].value[w + j] = quad[j] & masks[w];
        }
        return;
      }
      const auto words = [&](int first, bool wanted) FERRY_INLINED {
        FERRY_UNROLL for (int n = 0; n < kCount * kRun / 4; ++n) {
          const int i = n % kCount, w = first + n / kCount;
          const auto half = [&](int e) FERRY_INLINED {
            return memory.template at<Half>(origin + row_of(i) * of.row + numbers[e] * of.column);
          };
          runs[i].value[w] = wanted ? (half(2 * w) | unsigned{half(2 * w + 1)} << 16) & masks[w] : 0;
        }
      };
      words(0, true);
      has_rest ? words(kRun / 4, true) : words(kRun / 4, false);
    }

    unsigned numbers[kRun], masks[kRun / 2] = {};
    bool has_rest;
  };

  // a, b and c are where the tile starts.
  static FERRY_INLINE void multiply(const Arguments& g, Memory& memory, unsigned a, unsigned b, unsigned c, int rows,
                                    int columns, unsigned lane) {
    typename M::Sums sums[kDown][kAcross] = {};
#pragma GCC unroll 1
    for (int first = 0; first < g.k; first += M::kDepth) {
      const Columns own{g, first, lane};
      typename M::Run rights[kAcross];
      own.template read<kAcross>(
          memory, g.b, b, [=](int j) { return lesser(j * M::kColumns + M::b_row(lane), columns - 1); }, rights);
      FERRY_UNROLL for (int i = 0; i < kDown; ++i) {
        if (i > 0 && i * M::kRows >= rows) continue;
        typename M::Run lefts[M::kRuns];
        own.template read<M::kRuns>(
            memory, g.a, a, [=](int r) { return lesser(i * M::kRows + M::a_row(lane, r), rows - 1); }, lefts);
        FERRY_UNROLL for (int j = 0; j < kAcross; ++j) M::multiply_add(sums[i][j], lefts, rights[j]);
      }
    }
    FERRY_UNROLL for (int i = 0; i < kDown; ++i) {
      if (i == 0 || i * M::kRows < rows)
        store(g, memory, sums[i], c + i * M::kRows * g.c.row, rows - i * M::kRows, columns, lane);
    }
  }

  static FERRY_INLINE void store(const Arguments& g, Memory& memory, typename M::Sums (&sums)[kAcross], unsigned c,
                                 int rows, int columns, unsigned lane) {
    const auto each = [&](int step, auto visit) FERRY_INLINED {
      FERRY_UNROLL for (int e = 0; e < kAcross * M::kSums; e += step) {
        const int row = M::sum_row(lane, e % M::kSums),
                  column = e / M::kSums * M::kColumns + M::sum_column(lane, e % M::kSums);
        visit(sums[e / M::kSums].value + e % M::kSums, c + row * g.c.row + column * g.c.column,
              row < rows && column < columns);
      }
    };
    const auto narrow = [](float low, float high) {
      return std::is_same_v<T, f16> ? narrow_f16(low, high) : narrow_bf16(low, high);
    };
    each(1, [&](float* sum, unsigned, bool) FERRY_INLINED { *sum *= g.alpha; });
    if (g.beta != 0) {
      each(1, [&](float* sum, unsigned at, bool exists) FERRY_INLINED {
        if (exists) *sum += g.beta * mma::widen(T{}, memory.template at<Half>(at), 0);
      });
    }
    if constexpr (M::kSums > 1 && M::sum_column(0, 1) == 1) {
      if (g.c.in_runs) {
        return each(2, [&](float* sum, unsigned at, bool exists) FERRY_INLINED {
          if (const Pair pair = narrow(sum[0], sum[1]); exists) memory.template at<Pair>(at) = pair;
        });
      }
    }
    each(1, [&](float* sum, unsigned at, bool exists) FERRY_INLINED {
      if (const auto half = std::uint16_t(narrow(*sum, 0)); exists) memory.template at<Half>(at) = half;
    });
  }

  // Of the epilogue it has only alpha and beta.
  static FERRY_INLINE void run(const Arguments& g, Memory& memory, Index item, unsigned thread) {
    const Index first = item * g.count;
    const auto count = unsigned(lesser<Index>(g.count, g.batches - first));
    const unsigned a = copy(g.a, first, count, memory, thread), b = copy(g.b, first, count, memory, thread);
    const unsigned c = g.c.place + unsigned(std::uintptr_t(g.c.data + first * g.c.batch)) % 16;
    if (g.beta != 0) copy(g.c, first, count, memory, thread);
    team::barrier();
#pragma GCC unroll 1
    for (unsigned tile = thread / wave::kWidth; tile < count * g.bands.value * g.strips.value; tile += kWaves) {
      unsigned matrix = tile;
      const unsigned left = g.strips.take(matrix) * kWaveTileColumns, top = g.bands.take(matrix) * kWaveTileRows;
      multiply(g, memory, a + matrix * g.a.batch + top * g.a.row, b + matrix * g.b.batch + left * g.b.row,
               c + matrix * g.c.batch + top * g.c.row + left * g.c.column, g.m - int(top), g.n - int(left),
               thread % wave::kWidth);
    }
    team::barrier();
    copy<true>(g.c, first, count, memory, thread);
  }
};

}  // namespace

Index bundle_size(const GemmCall& g) {
  if (g.c.type() != g.a.type() || size_of(g.c.type()) != 2 || g.c.bytes() != 2 * g.c.size() || g.is_fused() ||
      g.a.extent(2) == 0)
    return 0;
  Index one = 3 * (kLineBytes + 16), more = 0;
  for (const ConstView& view : {g.a, g.b, ConstView{g.c}})
    one += view[0].bytes(), more += view.extent(0) > 1 ? 2 * view.stride(0) : 0;
  // c is copied back whole, so its matrices must not lie between each other's elements.
  if (one > kBundleBytes || more > kBundleBytes || g.c[0].bytes() != 2 * g.c[0].size()) return 0;
  return 1 + (more > 0 ? (kBundleBytes - one) / more : 0);
}

void multiply_bundles(const Launch& launch, const GemmCall& g) {
  const Index batches = g.c.extent(0), m = g.c.extent(1), n = g.c.extent(2);
  const auto count = unsigned(lesser(bundle_size(g), ceil_div(batches, 8 * launch.compute_units)));
  const Stretch a{g.a, 0}, b{g.b.transpose(1, 2), a.end(count)}, c{g.c, b.end(count)};
  const auto run = [&]<class T>(T) {
    team::launch<BundleKernel<T>>(
        launch, ceil_div(batches, count),
        {a, b, c, batches, Divisor{ceil_div(n, kWaveTileColumns)}, Divisor{ceil_div(m, kWaveTileRows)}, int(m), int(n),
         int(g.a.extent(2)), count, float(g.alpha), float(g.beta)});
  };
  g.a.type() == Type::f16 ? run(f16{}) : run(bf16{});
}

}  // namespace ferry::gemms
