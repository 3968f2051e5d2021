#include "ops/host/rows.hpp"
#include "ops/norm/kernels.hpp"

namespace ferry {

void norm_on_host(const Launch& launch, const ConstView& x, const View& residual, const ConstView& gain,
                  const ConstView& bias, double eps, const View& out) {
  using host::Part;
  host::with_loops(launch, x.type(), [&](const auto& loops) {
    host::share_rows(launch, x.extent(0), x.extent(1), false, 1, [&](Index i, Index rows, Index, Index columns) {
      loops.norm(
          {Part::of(x).at(i), Part::of(residual).at(i), Part::of(gain), Part::of(bias), Part::of(out).at(i), eps}, rows,
          columns);
    });
  });
}

}  // namespace ferry
