#include "ops/host/best.hpp"
#include "ops/host/rows.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry {

void choose_greedily_on_host(const Launch& launch, const SampleCall& call) {
  const auto& loops = host::instruction_set(launch.isa)->in<float>();
  const Index columns = call.logits.extent(1);
  auto* ids = static_cast<std::int32_t*>(call.ids.data());
  host::share_rows(launch, call.logits.extent(0), columns, false, 0.5, [&](Index first, Index rows, Index, Index) {
    for (Index i = first; i < first + rows; ++i) {
      const auto row = host::Part::of(call.logits).at(i);
      float peak = 0;
      if (call.strict) loops.reduce(Reduction::max_abs, row, 1, columns, &peak);
      ids[i] = peak < kInfinity ? candidate_index(*host::Best{loops, row, columns, 1}.begin()) : kNotFinite;
    }
  });
}

}  // namespace ferry
