// Pooling and resizing. A thread takes a run along the width, and on the host all the rows of its plane too.
#include "ops/common/elements.hpp"
#include "ops/common/nest.hpp"
#include "ops/convolution/grid.hpp"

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

// The whole numbers from `low` on and below `high`.
struct Span {
  // Those i below `count` for which first + i * step lies from 0 on and below `extent`.
  static FERRY_INLINE Span within(Index first, Index step, Index count, Index extent) {
    const Index high = first + (count - 1) * step < extent ? count
                       : first < extent                    ? ceil_div(extent - first, step)
                                                           : 0;
    return {first < 0 ? lesser(ceil_div(-first, step), high) : 0, high};
  }
  Index low, high;
};

template <class Real>
struct PoolKernel {
  FERRY_INLINE Span taps(const Slide& s, Index output, Index extent) const {
    return Span::within(output * s.stride - s.before, s.dilation, s.taps, extent);
  }
  FERRY_INLINE Index divisor(const Slide& s, Index output, Index extent) const {
    const Span span = pooling == Pooling::mean
                          ? taps(s, output, extent)
                          : Span::within(output * s.stride, s.dilation, s.taps, extent + s.before + s.after);
    return span.high - span.low;
  }

  FERRY_INLINE void run(Index item) const {
    auto [p, channel, end, count] = s.find(item);
    const Volume& x = s.x;
    const Elements in{x.data, s.type}, out{s.out.data, s.type};
    const Span deep = taps(d, p.d, x.extents[2]),
               wide{taps(w, p.w + count - 1, x.extents[4]).low, taps(w, p.w, x.extents[4]).high};
    Real results[kThreadRun], values[kThreadRun], widths[kThreadRun];
    for (int i = 0; i < count; ++i) widths[i] = pooling == Pooling::max ? 1 : Real(divisor(w, p.w + i, x.extents[4]));
    for (; p.h < end; ++p.h) {
      for (int i = 0; i < count; ++i) results[i] = pooling == Pooling::max ? -Real(kInfinity) : 0;
      const Span high = taps(h, p.h, x.extents[3]);
      for (Index tw = wide.low; tw < wide.high; ++tw) {
        const Index first = p.w * w.stride + tw * w.dilation - w.before;
        const Span run = kThreadRun == 1 ? Span{0, 1} : Span::within(first, w.stride, count, x.extents[4]);
        const int length = int(run.high - run.low);
        for (Index td = deep.low; td < deep.high; ++td)
#pragma GCC unroll 1
          for (Index th = high.low; th < high.high; ++th) {
            const Position from{p.n, p.d * d.stride + td * d.dilation - d.before,
                                p.h * h.stride + th * h.dilation - h.before, first + run.low * w.stride};
            in.read(x.at(from, channel), x.strides[4] * w.stride, length, values);
            Real* to = results + run.low;
            // NOLINTNEXTLINE(misc-redundant-expression)
            for (int i = 0; i < length; ++i)
              to[i] = pooling != Pooling::max                          ? to[i] + values[i]
                      : (values[i] > to[i]) | (values[i] != values[i]) ? values[i]
                                                                       : to[i];
          }
      }
      if (pooling != Pooling::max) {
        const auto area = Real(divisor(d, p.d, x.extents[2]) * divisor(h, p.h, x.extents[3]));
        for (int i = 0; i < count; ++i) results[i] /= area * widths[i];
      }
      out.write(s.out.at(p, channel), s.out.strides[4], count, results);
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
  FERRY_INLINE Tap tap(const Sampler& sampler, Index output, Index number, int dimension) const {
    const Index last = s.x.extents[dimension] - 1;
    const double place = double(output) * sampler.step + sampler.start,
                 entry = std::floor(place) + double(number - (sampler.taps - 1) / 2);
    const double t = std::fabs(place - entry);
    const double curve = t <= 1 ? ((cubic + 2) * t - (cubic + 3)) * t * t + 1 : (((t - 5) * t + 8) * t - 4) * cubic;
    return {clamp_index(converted<Index>(entry), 0, last) * s.x.strides[dimension], Real(sampler.taps == 1   ? 1
                                                                                         : sampler.taps == 2 ? 1 - t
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
  Sampler d, h, w;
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
  launch_strips<PoolKernel>(launch, call.x, call.out, call.slides, call.pooling);
}

void resize_omp(const Launch& launch, const ResizeCall& call) {
  launch_strips<ResizeKernel>(launch, call.x, call.out, call.samplers, call.cubic);
}

}  // namespace ferry
