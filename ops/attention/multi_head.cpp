#include "ops/attention/multi_head.hpp"

#include <cmath>

#include "offload/call.hpp"

namespace ferry {

void multi_head_attention(Context& ctx, ConstView q, ConstView k, ConstView v, double scale, Mask mask, View out) {
  Call call{ctx, "multi_head_attention"};
  call.rows("q", q, {Type::f64, Type::f32, Type::bf16}, {kAny, kAny, kAny, kAny});
  call.rows("k", k, {q.type()}, {q.extent(0), kAny, kAny, q.extent(3)});
  call.rows("v", v, {q.type()}, {q.extent(0), k.extent(1), k.extent(2), kAny});
  call.require(k.extent(2) > 0 ? q.extent(2) % k.extent(2) == 0 : q.extent(2) == 0,
               "k has {} heads; expected a divisor of q's {}", k.extent(2), q.extent(2));
  call.output_rows("out", out, {q.type()}, {q.extent(0), q.extent(1), q.extent(2), v.extent(3)});
  call.require(std::isfinite(q.type() == Type::f64 ? scale : float(scale)), "scale is {}; expected a finite number",
               scale);
  call.allow_portable();
  call.run(MultiHeadCall{q, k, v, scale, mask == Mask::causal, out}, multi_head_omp);
}

GroupedCalls::GroupedCalls(Call& call, const GroupedHeads& a, const Batch& batch, const View& out) {
  const Index tokens = a.turned.extent(0), count = a.turned.extent(1), width = a.turned.extent(2);
  const Index key_heads = a.keys.extent(2) / width;
  const RowTokens places{.count = tokens,
                         .paging = check_batch(call, batch, tokens, a.keys),
                         .frequencies = static_cast<const float*>(a.rotation.frequencies.data()),
                         .magnitude = a.rotation.magnitude};
  const auto turned = [&](RowJob job, const ConstView& gain) {
    job.pairs = int(a.rotation.frequencies.extent(0)), job.pairing = a.rotation.pairing;
    job.normed = gain ? job.width : 0, job.gain = gain.data(), job.eps = a.eps;
    return job;
  };
  const auto cached = [&](Index first, const View& cache) {
    const ConstView from = a.projected.slice(1, first, key_heads);
    RowJob job = cache_job({from.data(), from.type(), {tokens, width}, {from.stride(0), 1}}, cache);
    job.heads = int(key_heads), job.from_head = from.stride(1);
    return job;
  };
  rows = {{{}, turned(cached(count, a.keys), a.key_gain), cached(count + key_heads, a.values)}, places};
  if (!out) return;
  rows.jobs[0] = turned(query_job(a.projected.slice(1, 0, count), a.turned), a.query_gain);
  const Shape slots{1, a.keys.extent(0) * a.keys.extent(1), key_heads, width};
  heads = {as_one_sequence(a.turned),
           a.keys.reshape(slots),
           a.values.reshape(slots),
           a.scale,
           true,
           as_one_sequence(out),
           places.paging,
           a.window > 0 ? a.window : INT64_MAX,
           static_cast<const float*>(a.sinks.data()),
           a.out_scale};
}

void internal::attend_grouped(Context& ctx, const GroupedHeads& attention, const Batch& batch, const View& out) {
  Call writing{ctx, "write_rows"}, attending{ctx, "multi_head_attention"};
  const GroupedCalls calls{attending, attention, batch, out};
  run_rows(writing, calls.rows);
  attending.allow_portable();
  if (out) attending.run(calls.heads, multi_head_omp);
}

}  // namespace ferry
