#include "ops/host/rows.hpp"
#include "ops/host/turns.hpp"
#include "ops/rope/kernels.hpp"

namespace ferry {

bool rope_on_host(const Launch& launch, const ConstView& x, const ConstView& position_view, const Rope& rotation,
                  const View& out) {
  using host::Part;
  const Index heads = x.extent(1), width = x.extent(2);
  if (!launch.has_host_loops() || width > host::Turns::kWidest) return false;
  const auto& loops = host::instruction_set(launch.isa)->in<float>();
  const auto* positions = static_cast<const std::int32_t*>(position_view.data());
  const auto* frequencies = static_cast<const float*>(rotation.frequencies.data());
  host::share_rows(launch, x.extent(0), heads * width, false, 2, [&](Index first, Index tokens, Index, Index) {
    alignas(64) float values[host::Turns::kWidest];
    for (Index t = first; t < first + tokens; ++t) {
      const host::Turns turns{positions[t], frequencies, rotation.magnitude, rotation.pairing, width / 2};
      for (Index h = 0; h < heads; ++h) {
        loops.finish(Part::of(x).after(t * x.stride(0)).at(h), 1, width, {Part::of(values, 0)});
        turns.apply(values);
        loops.finish(Part::of(values, 0), 1, width, {Part::of(out).after(t * out.stride(0)).at(h)});
      }
    }
  });
  return true;
}

}  // namespace ferry
