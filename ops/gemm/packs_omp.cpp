// `gemm` for batches of matrices that fill no tile. A team copies a pack of whole operands to team memory, in the order
// in which they lie. A thread then takes 8 rows of one column of c.
#include "offload/omp/team.hpp"
#include "ops/gemm/divisor.hpp"
#include "ops/gemm/output.hpp"

namespace ferry::gemms {
namespace {

constexpr int kPackBytes = 32 << 10, kRows = 8;

// Of a, or of b^T. In team memory each is [k, pitch].
struct Operand {
  Operand(const ConstView& view, Index pitch, Index offset)
      : Operand(view, pitch, offset,
                view.extent(1) == 1 || (view.extent(2) > 1 && view.stride(2) < view.stride(1)) ? 2 : 1) {}
  Operand(const ConstView& view, Index pitch, Index offset, int fast)
      : data(view.data()),
        batch(view.stride(0)),
        along(view.extent(fast)),
        across(view.extent(3 - fast)),
        from{unsigned(view.stride(fast)), unsigned(view.stride(3 - fast))},
        to{unsigned(fast == 1 ? 1 : pitch), unsigned(fast == 1 ? pitch : 1), unsigned(offset)} {}

  const void* data;
  Index batch;
  Divisor along, across;
  unsigned from[2], to[4];  // strides; and the first place
};

struct Layout {
  // a's pitch keeps its rows on 16-byte boundaries, and both keep a column's in different banks.
  explicit Layout(const GemmCall& g)
      : a_pitch(round_up(g.c.extent(1), kRows) + (g.a.type() == Type::f64 ? 2 : 4)),
        b_pitch(g.c.extent(2) | 1),
        size(round_up(g.a.extent(2) * (a_pitch + b_pitch), 4)) {}
  Index a_pitch, b_pitch, size;
};

template <class T>
struct PackKernel {
  using Real = RealOf<T>;
  static constexpr int kThreads = 256, kRegisters = 128;
  struct Arguments {
    Operand a, b;
    Output<Real> out;
    Index batches;
    Divisor columns, bands;
    unsigned m, k, count, size, a_pitch, b_pitch;
  };
  struct Memory {
    alignas(16) Real values[kPackBytes / sizeof(Real)];
  };

  static FERRY_INLINE void copy(const Operand& of, Index first, unsigned count, unsigned size, Memory& memory,
                                unsigned thread) {
    constexpr int kInFlight = 8;
    const T* origin = static_cast<const T*>(of.data) + first * of.batch;
    const unsigned all = count * of.along.value * of.across.value;
#pragma GCC unroll 1
    for (unsigned e = thread; e < all; e += kInFlight * kThreads) {
      Real values[kInFlight];
      unsigned places[kInFlight];
      FERRY_UNROLL for (int i = 0; i < kInFlight; ++i) {
        unsigned matrix = lesser(e + i * kThreads, all - 1);
        const unsigned along = of.along.take(matrix), across = of.across.take(matrix);
        values[i] = real_at(origin, matrix * unsigned(of.batch) + across * of.from[1] + along * of.from[0]);
        places[i] = of.to[2] + matrix * size + across * of.to[1] + along * of.to[0];
      }
      FERRY_UNROLL for (int i = 0; i < kInFlight; ++i) {
        if (e + i * kThreads < all) memory.values[places[i]] = values[i];
      }
    }
  }

  // Of the epilogue it has only alpha and beta. Rows past the last are zeros, and are not stored.
  static FERRY_INLINE void run(const Arguments& g, Memory& memory, Index item, unsigned thread) {
    const Index first = item * g.count;
    const auto count = unsigned(lesser<Index>(g.count, g.batches - first));
    for (unsigned i = thread; g.m % kRows != 0 && i < count * g.size * sizeof(Real) / 16; i += kThreads)
      reinterpret_cast<Quad*>(memory.values)[i] = Quad{};
    team::barrier();
    copy(g.a, first, count, g.size, memory, thread), copy(g.b, first, count, g.size, memory, thread);
    team::barrier();
    const Output<Real>& out = g.out;
#pragma GCC unroll 1
    for (unsigned unit = thread; unit < count * g.bands.value * g.columns.value; unit += kThreads) {
      unsigned matrix = unit;
      const unsigned column = g.columns.take(matrix), top = g.bands.take(matrix) * kRows;
      const Real *a = memory.values + matrix * g.size + top, *b = memory.values + matrix * g.size + g.b.to[2] + column;
      Real sums[kRows] = {};
#pragma GCC unroll 4
      for (unsigned p = 0; p < g.k; ++p, a += g.a_pitch, b += g.b_pitch) {
        Quad quads[kRows * sizeof(Real) / 16];
        FERRY_UNROLL for (unsigned i = 0; i < sizeof quads / 16; ++i) quads[i] = load_quad(a + i * (16 / sizeof(Real)));
        const auto rows = __builtin_bit_cast(matrix::Values<Real, kRows>, quads);
        FERRY_UNROLL for (int i = 0; i < kRows; ++i) sums[i] += rows.value[i] * *b;
      }
      const Index at = out.c.at(first + matrix, top, column);
      const int rows = int(g.m - top);
      FERRY_UNROLL for (Real& sum : sums) sum *= out.alpha;
      if (out.beta != 0) {
        FERRY_UNROLL for (int i = 0; i < kRows; ++i) sums[i] +=
            out.beta * out.read(out.c, at + lesser(i, rows - 1) * out.c.row);
      }
      const auto store_all = [&](auto* c, auto narrow) FERRY_INLINED {
        FERRY_UNROLL for (int i = 0; i < kRows; ++i, c += out.c.row) {
          if (i < rows) *c = narrow(sums[i]);
        }
      };
      if (sizeof(T) > 2 || out.type == Type::f32) {
        store_all(static_cast<Real*>(out.c.data) + at, [](Real v) { return v; });
      } else {
        store_all(static_cast<std::uint16_t*>(out.c.data) + at, [](Real v) {
          return std::uint16_t(std::is_same_v<T, f16> ? narrow_f16(float(v), 0) : narrow_bf16(float(v), 0));
        });
      }
    }
  }
};

}  // namespace

Index pack_size(const GemmCall& g) {
  const Index m = g.c.extent(1), n = g.c.extent(2), k = g.a.extent(2);
  if (k == 0 || greater(greater(m, n), k) > 128) return 0;
  const Index count = lesser(kPackBytes / greater<Index>(size_of(g.a.type()), 4) / Layout{g}.size,
                             (Index{1} << 14) / (ceil_div(m, kRows) * n));
  for (const ConstView* view : {&g.a, &g.b})
    if (greater(greater(view->stride(0), view->stride(1)), view->stride(2)) >= 1 << 20)
      return 0;  // it counts in 32 bits
  return count;
}

void multiply_packs(const Launch& launch, const GemmCall& g) {
  const Layout layout{g};
  const Index batches = g.c.extent(0), m = g.c.extent(1), k = g.a.extent(2);
  const Index count = lesser(pack_size(g), ceil_div(batches, 4 * launch.compute_units));
  with_operand_type(g.a.type(), [&]<class T>(T) {
    team::launch<PackKernel<T>>(launch, ceil_div(batches, count),
                                {{g.a, layout.a_pitch, 0},
                                 {g.b.transpose(1, 2), layout.b_pitch, k * layout.a_pitch},
                                 Output<RealOf<T>>::of(g),
                                 batches,
                                 Divisor{g.c.extent(2)},
                                 Divisor{ceil_div(m, kRows)},
                                 unsigned(m),
                                 unsigned(k),
                                 unsigned(count),
                                 unsigned(layout.size),
                                 unsigned(layout.a_pitch),
                                 unsigned(layout.b_pitch)});
  });
}

}  // namespace ferry::gemms
