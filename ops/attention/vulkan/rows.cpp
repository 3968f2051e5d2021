#include "offload/vulkan/shaders.hpp"
#include "ops/attention/kernels.hpp"
#include "ops/attention/vulkan/arguments.h"
#include "ops/common/vulkan/views.hpp"

namespace ferry::vulkan {

// The jobs share no output, so no barrier parts them.
Decline write_rows(Pass& pass, const RowsCall& call) {
  const RowTokens& tokens = call.tokens;
  for (const RowJob& job : call.jobs) {
    if (job.heads == 0 || job.width == 0 || tokens.count == 0) continue;
    const Index from_size = size_of(job.from_type), to_size = size_of(job.to_type);
    const Shape shape{tokens.count, job.heads, job.width};
    const View to{job.to, job.to_type, shape, {job.to_token, job.to_head, 1}};
    const Index cache_bytes = tokens.paging.pages > 0 ? -1 : 0;
    pass.run(
        shaders::rows,
        {tokens.count * job.waves_a_token(tokens.count),
         packed::kBlock,
         {int(job.from_type), int(job.to_type), int(job.kind), job.normed > 0, job.bias != nullptr, job.hadamard,
          tokens.ratio > 0, job.page_size > 0}},
        RowArguments{.paging = pages_in(pass, tokens.paging),
                     .from = pass.in(ConstView{job.from, job.from_type, shape, {job.from_token, job.from_head, 1}}),
                     .gain = pass.in(job.gain, job.normed * from_size),
                     .bias = pass.in(job.bias, job.normed * from_size),
                     .to = job.page_size > 0 ? pass.out(job.to, cache_bytes) : pass.out(to),
                     .frequencies = pass.in(tokens.frequencies, Index{4} * job.pairs),
                     .visible = job.page_size > 0 && job.bias ? pass.out(tokens.visible, 4 * tokens.count) : 0,
                     .from_token = job.from_token * from_size,
                     .from_head = job.from_head * from_size,
                     .to_token = job.to_token * to_size,
                     .to_head = job.to_head * to_size,
                     .heads = job.heads,
                     .each = RowJob::heads_a_wave(tokens.count),
                     .runs = job.waves_a_token(tokens.count) / job.blocks(),
                     .width = job.width,
                     .normed = job.normed,
                     .first_turned = job.first_turned,
                     .pairs = job.pairs,
                     .half_split = job.pairing == Pairing::half_split,
                     .page_size = job.page_size,
                     .ratio = tokens.ratio,
                     .eps = job.eps,
                     .magnitude = tokens.magnitude});
  }
  return nullptr;
}

Decline find_slots(Pass& pass, const SlotsCall& call) {
  pass.run(shaders::slots, Pass::each(call.slots.size()),
           SlotArguments{pages_in(pass, call.paging), pass.in(call.positions), pass.out(call.slots), call.slots.size(),
                         call.slots.extent(1)});
  return nullptr;
}

}  // namespace ferry::vulkan
