#include "ops/attention/kernels.hpp"
#include "ops/host/rows.hpp"
#include "ops/host/turns.hpp"

namespace ferry {

bool write_rows_on_host(const Launch& launch, const RowJob& job, const RowTokens& tokens) {
  using host::Part;
  if (!launch.has_host_loops() || job.hadamard || job.kind != CacheKind::wide || job.width > host::Turns::kWidest)
    return false;
  const auto& loops = host::instruction_set(launch.isa)->in<float>();
  const auto part = [](const void* data, Type type) {
    return Part{static_cast<std::byte*>(const_cast<void*>(data)), type};
  };
  host::share_rows(
      launch, tokens.count, Index{job.heads} * job.width, false, 2, [&](Index first, Index count, Index, Index) {
        alignas(64) float values[host::Turns::kWidest];
        const Part own = Part::of(values, 0);
        for (Index t = first; t < first + count; ++t) {
          const TokenPlace place = tokens.place_of_row(t);
          if (tokens.visible && job.page_size > 0 && job.bias) tokens.visible[t] = place.visible;
          if (job.page_size > 0 && place.slot < 0) continue;
          const host::Turns turns{greater(place.visible - 1, 0), tokens.frequencies, tokens.magnitude, job.pairing,
                                  job.pairs};
          for (Index h = 0; h < job.heads; ++h) {
            loops.finish(part(job.from, job.from_type).after(t * job.from_token + h * job.from_head), 1, job.width,
                         {own});
            if (job.normed > 0)
              loops.norm({own, {}, part(job.gain, job.from_type), part(job.bias, job.from_type), own, job.eps}, 1,
                         job.normed);
            turns.apply(values + job.first_turned);
            const Index row = job.page_size > 0 ? (Index{place.slot} * job.heads + h) * job.width
                                                : t * job.to_token + h * job.to_head;
            loops.finish(own, 1, job.width, {part(job.to, job.to_type).after(row)});
          }
        }
      });
  return true;
}

}  // namespace ferry
