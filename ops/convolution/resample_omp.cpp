// Pooling and resizing. A thread takes a run along the width, and on the host all the rows of its plane too.
#include "ops/common/elements.hpp"
#include "ops/common/nest.hpp"
#include "ops/convolution/grid.hpp"
#include "ops/convolution/pooling.hpp"

namespace ferry {
namespace {

struct Strips {
  static Strips of(const Launch& launch, const ConstView& x, const View& out) {
    const Index rows = launch.has_teams() ? 1 : clamp_index(out.extent(3), 1, 64);
    return {Volume::of(x),
            Volume::of(out),
            rows,
            ceil_div(out.extent(3), rows),
            ceil_div(out.extent(4), thread_run(launch)),
            x.type()};
  }
  Index items() const { return out.extents[0] * out.extents[1] * out.extents[2] * bands * runs; }

  struct Strip {
    Position p;
    Index channel, end;  // of the rows
    int count;
  };
  FERRY_INLINE Strip find(Index item) const {
    const Index line = item / runs, plane = line / bands, volume = plane / out.extents[2], n = volume / out.extents[1];
    const Position p{n, plane - volume * out.extents[2], (line - plane * bands) * rows,
                     (item - line * runs) * kThreadRun};
    return {p, volume - n * out.extents[1], lesser(p.h + rows, out.extents[3]),
            kThreadRun == 1 ? 1 : int(lesser<Index>(kThreadRun, out.extents[4] - p.w))};
  }

  Volume x, out;
  Index rows, bands, runs;
  Type type;
};

template <class Real>
struct PoolKernel {
  FERRY_INLINE void run(Index item) const {
    const Volume& x = s.x;
    const auto [first, channel, end, count] = s.find(item);
    for (Position p = first; p.h < end; ++p.h)
      for (p.w = first.w; p.w < first.w + count; ++p.w) {
        const Stretch deep = taps_within(d, p.d, x.extents[2]), high = taps_within(h, p.h, x.extents[3]),
                      wide = taps_within(w, p.w, x.extents[4]);
        Real result = pooling == Pooling::max ? -Real(kInfinity) : 0;
        for (Index td = deep.low; td < deep.high; ++td)
          for (Index th = high.low; th < high.high; ++th)
#pragma GCC unroll 1
            for (Index tw = wide.low; tw < wide.high; ++tw) {
              const Real v = read_real<Real>(
                  s.type, x.data, x.at({p.n, d.place(p.d, td), h.place(p.h, th), w.place(p.w, tw)}, channel));
              result = pooling != Pooling::max ? result + v
                       : v > result || v != v  ? v
                                               : result;  // NOLINT(misc-redundant-expression)
            }
        if (pooling != Pooling::max)
          result /= Real(divisor(pooling, d, p.d, x.extents[2])) * Real(divisor(pooling, h, p.h, x.extents[3])) *
                    Real(divisor(pooling, w, p.w, x.extents[4]));
        write_real(s.type, s.out.data, s.out.at(p, channel), result);
      }
  }

  Strips s;
  Slide d, h, w;
  Pooling pooling;
};

template <class Real>
struct ResizeKernel {
  struct Tap {
    Index at;
    Real weight;
  };
  FERRY_INLINE Tap tap(const Spacing& spacing, Index output, Index number, int dimension) const {
    const Index last = s.x.extents[dimension] - 1;
    const double place = double(output) * spacing.step + spacing.start,
                 entry = std::floor(place) + double(number - (spacing.taps - 1) / 2);
    const double t = std::fabs(place - entry);
    const double curve = t <= 1 ? ((cubic + 2) * t - (cubic + 3)) * t * t + 1 : (((t - 5) * t + 8) * t - 4) * cubic;
    return {clamp_index(converted<Index>(entry), 0, last) * s.x.strides[dimension], Real(spacing.taps == 1   ? 1
                                                                                         : spacing.taps == 2 ? 1 - t
                                                                                                             : curve)};
  }

  FERRY_INLINE void run(Index item) const {
    auto [p, channel, end, count] = s.find(item);
    const Index origin = s.x.at({p.n}, channel);
    Tap columns[4][kThreadRun] = {};
    FERRY_UNROLL for (int tw = 0; tw < 4; ++tw) {
      for (int i = 0; i < count && tw < w.taps; ++i) columns[tw][i] = tap(w, p.w + i, tw, 4);
    }
    for (; p.h < end; ++p.h) {
      Real results[kThreadRun];
      for (int i = 0; i < count; ++i) results[i] = -Real(0);
#pragma GCC unroll 1
      for (Index number = 0; number < d.taps * h.taps; ++number) {
        const Tap plane = tap(d, p.d, number / h.taps, 2), row = tap(h, p.h, number % h.taps, 3);
        FERRY_UNROLL for (int tw = 0; tw < 4; ++tw) {
          for (int i = 0; i < count && tw < w.taps; ++i)
            results[i] += plane.weight * row.weight * columns[tw][i].weight *
                          read_real<Real>(s.type, s.x.data, origin + plane.at + row.at + columns[tw][i].at);
        }
      }
      Elements{s.out.data, s.type}.write(s.out.at(p, channel), s.out.strides[4], count, results);
    }
  }

  Strips s;
  Spacing d, h, w;
  double cubic;
};

template <template <class> class Kernel, class Along, class More>
void launch_strips(const Launch& launch, const ConstView& x, const View& out, const std::array<Along, 3>& along,
                   More more) {
  const Strips strips = Strips::of(launch, x, out);
  const double cycles = 2 * double(out.size()) * double(along[0].taps) * double(along[1].taps) * double(along[2].taps);
  x.type() == Type::f64
      ? launch_threads(launch, strips.items(), cycles, Kernel<double>{strips, along[0], along[1], along[2], more})
      : launch_threads(launch, strips.items(), cycles, Kernel<float>{strips, along[0], along[1], along[2], more});
}

}  // namespace

void pool_omp(const Launch& launch, const PoolCall& call) {
  if (launch.has_host_loops()) return pool_on_host(launch, call);
  launch_strips<PoolKernel>(launch, call.x, call.out, call.slides, call.pooling);
}

void resize_omp(const Launch& launch, const ResizeCall& call) {
  launch_strips<ResizeKernel>(launch, call.x, call.out, call.spacings, call.cubic);
}

}  // namespace ferry
