#include <ferry/sampling.hpp>

#include <cmath>

#include "offload/call.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry {

void check_sampling(const Sampling& sampling) {
  if (const float t = sampling.effective_temperature(); !(t >= 0 && std::isfinite(t)))
    fail("sample: temperature is {}; expected a finite number from 0 up", t);
  if (sampling.top_k < 0) fail("sample: top_k is {}; expected 0 or more", sampling.top_k);
  if (!(sampling.top_p > 0 && sampling.top_p <= 1))
    fail("sample: top_p is {}; expected above 0, up to 1", sampling.top_p);
  if (!(sampling.min_p >= 0 && sampling.min_p <= 1)) fail("sample: min_p is {}; expected 0 to 1", sampling.min_p);
}

void sample(Context& ctx, const SampleCall& arguments) {
  const ConstView &logits = arguments.logits, &counters = arguments.counters;
  Call call{ctx, "sample"};
  call.rows("logits", logits, {Type::f32, Type::bf16}, {kAny, kAny});
  call.require(logits.extent(1) >= 1 && logits.extent(1) <= 1 << 24, "logits has {} columns; expected 1 to 2^24",
               logits.extent(1));
  call.output_rows("ids", arguments.ids, {Type::i32}, {logits.extent(0)});
  check_sampling(arguments.sampling);
  if (counters || arguments.temperature() > 0) call.rows("counters", counters, {Type::i64}, {logits.extent(0)});
  call.run(arguments, sample_omp);
}

void sample(Context& ctx, ConstView logits, const Sampling& sampling, ConstView counters, View ids) {
  sample(ctx, {logits, sampling, counters, ids});
}

void penalize(Context& ctx, const PenaltyCall& arguments) {
  Call{ctx, "penalize"}.run(arguments, [](const Launch& launch, const PenaltyCall& call) {
    penalize_omp(alone_if_short(launch, call.logits.size()), call);
  });
}

void advance(Context& ctx, const AdvanceCall& arguments) { Call{ctx, "advance"}.run(arguments, advance_omp); }

}  // namespace ferry
