#include "ops/host/rows.hpp"
#include "ops/moe/kernels.hpp"

namespace ferry {

void weighted_sum_on_host(const Launch& launch, const WeightedSumCall& call) {
  using host::Part;
  const auto& loops = host::instruction_set(launch.isa)->in<float>();
  const Index k = call.y.extent(1), hidden = call.y.extent(2);
  const auto* weights = static_cast<const float*>(call.weights.data());
  Part y = Part::of(call.y);
  y.row = hidden;
  host::share_rows(launch, call.y.extent(0), hidden, true, 0.5 * double(k),
                   [&](Index first, Index rows, Index j, Index columns) {
                     for (Index i = first; i < first + rows; ++i)
                       loops.weighted_sum(y.at(i * k, j), weights + i * k, k, columns, Part::of(call.addend).at(i, j),
                                          Part::of(call.out).at(i, j));
                   });
}

}  // namespace ferry
