#include "ops/host/rows.hpp"
#include "ops/reduce/kernels.hpp"

namespace ferry {

void reduce_on_host(const Launch& launch, Reduction reduction, const ConstView& x, const View& out) {
  const Index columns = x.extent(1), parts = out.extent(1), run = ceil_div(columns, parts);
  const auto all = host::Part::of(x);
  host::with_loops(launch, x.type(), [&]<class Real>(const host::RealLoops<Real>& loops) {
    auto* results = static_cast<Real*>(out.data());
    host::share_rows(launch, out.size(), run, false, 0.5, [&](Index first, Index count, Index, Index) {
      if (parts == 1) return loops.reduce(reduction, all.at(first), count, columns, results + first);
      for (Index i = first; i < first + count; ++i) {
        const Index begin = lesser(i % parts * run, columns);
        loops.reduce(reduction, all.at(i / parts, begin), 1, lesser(run, columns - begin), results + i);
      }
    });
  });
}

void softmax_on_host(const Launch& launch, const ConstView& x, const View& out) {
  host::with_loops(launch, x.type(), [&](const auto& loops) {
    host::share_rows(launch, x.extent(0), x.extent(1), false, 2, [&](Index i, Index rows, Index, Index columns) {
      loops.softmax(host::Part::of(x).at(i), rows, columns, host::Part::of(out).at(i));
    });
  });
}

}  // namespace ferry
