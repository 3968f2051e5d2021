// Pooling on the host: a block of one plane's outputs, a tap at a time.
#include <algorithm>

#include "ops/common/share.hpp"
#include "ops/convolution/grid.hpp"
#include "ops/convolution/pooling.hpp"
#include "ops/host/loops.hpp"

namespace ferry {
namespace {

constexpr Index kPooled = 1024;

template <class Real>
void pool_block(const host::RealLoops<Real>& loops, const PoolCall& call, const Position& p, Index channel, Index rows,
                Index columns) {
  using host::Part;
  const Volume x = Volume::of(call.x), out = Volume::of(call.out);
  const auto& [d, h, w] = call.slides;
  const bool adds = call.pooling != Pooling::max;
  alignas(64) Real results[kPooled], values[kPooled];
  const Part all = Part::of(results, columns),
             from{static_cast<std::byte*>(x.data), call.x.type(), x.strides[3] * h.stride, x.strides[4] * w.stride};
  std::fill_n(results, rows * columns, adds ? 0 : -kInfinity);
  const Stretch deep = taps_within(d, p.d, x.extents[2]);
  for (Index th = taps_within(h, p.h + rows - 1, x.extents[3]).low; th < taps_within(h, p.h, x.extents[3]).high; ++th)
    for (Index tw = taps_within(w, p.w + columns - 1, x.extents[4]).low; tw < taps_within(w, p.w, x.extents[4]).high;
         ++tw) {
      const Stretch down = Stretch::within(h.place(p.h, th), h.stride, rows, x.extents[3]),
                    across = Stretch::within(w.place(p.w, tw), w.stride, columns, x.extents[4]);
      const Part own = all.at(down.low, across.low);
      for (Index td = deep.low; td < deep.high && down.size() * across.size() > 0; ++td) {
        const Position first{p.n, d.place(p.d, td), h.place(p.h + down.low, th), w.place(p.w + across.low, tw)};
        loops.copy_rows(from.after(x.at(first, channel)), down.size(), across.size(), values, columns);
        loops.binary(adds ? Binary::add : Binary::maximum, own, Part::of(values, columns), down.size(), across.size(),
                     own);
      }
    }
  if (adds) {
    for (Index j = 0; j < columns; ++j)
      values[j] =
          Real(divisor(call.pooling, w, p.w + j, x.extents[4])) * Real(divisor(call.pooling, d, p.d, x.extents[2]));
    loops.binary(Binary::divide, all, Part::of(values, 0), rows, columns, all);
    for (Index i = 0; i < rows; ++i) values[i] = Real(divisor(call.pooling, h, p.h + i, x.extents[3]));
    loops.binary(Binary::divide, all, Part::of(values, 1, 0), rows, columns, all);
  }
  loops.finish(all, rows, columns, {Part::of(call.out).after(out.at(p, channel))});
}

}  // namespace

void pool_on_host(const Launch& launch, const PoolCall& call) {
  if (call.out.size() == 0) return;
  const Shape& shape = call.out.extents();
  const Index columns = lesser(shape[4], kPooled), rows = kPooled / columns, runs = ceil_div(shape[4], columns),
              bands = ceil_div(shape[3], rows);
  host::with_loops(launch, call.x.type(), [&](const auto& loops) {
    share_items(
        launch, shape[0] * shape[1] * shape[2] * bands * runs, double(call.x.size()), [&](Index first, Index end) {
          for (Index item = first; item < end; ++item) {
            const Index plane = item / runs / bands, volume = plane / shape[2];
            const Position p{volume / shape[1], plane % shape[2], item / runs % bands * rows, item % runs * columns};
            pool_block(loops, call, p, volume % shape[1], lesser(rows, shape[3] - p.h),
                       lesser(columns, shape[4] - p.w));
          }
        });
  });
}

}  // namespace ferry
