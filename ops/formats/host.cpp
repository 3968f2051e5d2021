#include "ops/formats/kernels.hpp"
#include "ops/host/rows.hpp"

namespace ferry {

void convert_on_host(const Launch& launch, ConstView in, View out) {
  using host::Part;
  const auto& loops = host::instruction_set(launch.isa)->in<float>();
  if (in.contiguous() && out.contiguous()) in = in.reshape({1, in.size()}), out = out.reshape({1, out.size()});
  host::share_rows(launch, in.extent(0), in.extent(1), true, 0.5, [&](Index i, Index rows, Index j, Index columns) {
    loops.finish(Part::of(in).at(i, j), rows, columns, {Part::of(out).at(i, j)});
  });
}

}  // namespace ferry
