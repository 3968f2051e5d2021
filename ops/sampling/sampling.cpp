#include <ferry/sampling.hpp>

#include <cmath>

#include "offload/call.hpp"
#include "ops/first_use/cases.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry {

void sample(Context& ctx, ConstView logits, const Sampling& sampling, ConstView counters, View ids) {
  Call call{ctx, "sample"};
  call.rows("logits", logits, {Type::f32, Type::bf16}, {kAny, kAny});
  call.require(logits.extent(1) >= 1 && logits.extent(1) <= 1 << 24, "logits has {} columns; expected 1 to 2^24",
               logits.extent(1));
  call.rows("ids", ids, {Type::i32}, {logits.extent(0)});
  call.require(sampling.temperature >= 0 && std::isfinite(sampling.temperature),
               "temperature is {}; expected a finite number from 0 up", sampling.temperature);
  call.require(sampling.top_k >= 0, "top_k is {}; expected 0 or more", sampling.top_k);
  call.require(sampling.top_p > 0 && sampling.top_p <= 1, "top_p is {}; expected above 0, up to 1", sampling.top_p);
  call.require(sampling.min_p >= 0 && sampling.min_p <= 1, "min_p is {}; expected 0 to 1", sampling.min_p);
  if (counters || sampling.temperature > 0) call.rows("counters", counters, {Type::i64}, ids.extents());
  const SampleCall arguments{logits, sampling, counters, ids};
  if (call.run_tuned(tuned::sample, arguments)) return;
  call.run_portable(sample_omp_workspace(call.launch(), logits),
                    [&](const Launch& launch, std::byte* workspace) { sample_omp(launch, arguments, workspace); });
}

void advance(Context& ctx, const AdvanceCall& arguments) {
  Call call{ctx, "advance"};
  if (!call.run_tuned(tuned::advance, arguments))
    call.run_portable([&](const Launch& launch) { advance_omp(launch, arguments); });
}

}  // namespace ferry
