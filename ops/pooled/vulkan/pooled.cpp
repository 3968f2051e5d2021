#include "offload/vulkan/shaders.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/pooled/jobs.hpp"
#include "ops/pooled/vulkan/arguments.h"

namespace ferry::vulkan {
namespace {

void run_job(Pass& pass, const pooled::Pool& job) {
  const Index tokens = job.tokens;
  pass.run(shaders::pool, Pass::each(tokens * job.width),
           PoolArguments{pages_in(pass, job.recent),
                         pass.in(job.projected, 4 * ((tokens - 1) * job.stride + Index{2} * job.gates)),
                         pass.in(job.position_bias),
                         pass.out(job.held, Index{8} * job.recent.pages * job.recent.page_size * job.gates),
                         pass.out(job.values, 4 * tokens * job.width), pass.out(job.counts, 4 * tokens), job.stride,
                         job.tokens, job.ratio, job.width, job.gates});
}

void run_job(Pass& pass, const pooled::List& job) {
  const Index tokens = job.tokens;
  pass.run(shaders::list, Pass::each(tokens * greater(job.windowed + job.listed, 1)),
           ListArguments{pages_in(pass, job.paging), pages_in(pass, job.recent),
                         pass.in(job.chosen, 4 * tokens * job.listed), pass.out(job.slots, 4 * tokens * job.stride),
                         pass.out(job.lengths, 4 * tokens), job.tokens, job.ratio, job.windowed, job.listed, job.stride,
                         job.border});
}

void run_job(Pass& pass, const pooled::Gather& job) {
  const Index count = Index{job.tokens} * job.waves, size = size_of(job.type);
  const auto stride = [&](const pooled::Gather::Cache& cache) {
    return job.is_packed ? cache.page_bytes : job.row_bytes;
  };
  pass.run(shaders::gather_keys, Pass::each(count * ceil_div(job.padded_bytes / size, 8)),
           GatherArguments{
               rows_out(pass, {job.keys, job.type, {count, job.padded_bytes / size}}), pass.in(job.pooled.data),
               pass.in(job.window.data), pass.in(job.slots, 4 * count), pass.out(job.copies, 4 * count),
               stride(job.pooled), stride(job.window), count, job.pooled.page_size, job.window.page_size, job.border,
               int(job.is_packed ? CacheKind::pooled_fp8 : CacheKind::wide),
               job.in_quads && job.row_bytes / size % 8 == 0, int(job.row_bytes / size), int(job.padded_bytes / size)});
}

void run_job(Pass& pass, const pooled::Heads& job) {
  const Index rows = Index{job.tokens} * job.heads;
  const ConstView from{job.from, job.type, {job.tokens, job.heads, job.width}, {job.from_token, job.from_head, 1}};
  pass.run(shaders::heads, {rows, job.tokens > 64 ? 64 : kLeastThreads, {int(job.type), job.lse != nullptr}},
           HeadArguments{pages_in(pass, job.paging), rows_out(pass, {job.to, job.type, {rows, job.padded}}),
                         pass.in(from), pass.in(job.lse, 4 * rows), pass.in(job.sinks, Index{4} * job.heads),
                         pass.in(job.frequencies, Index{2} * job.rotary), byte_stride(from, 0), byte_stride(from, 1),
                         job.heads, job.width, job.padded, job.rotary, job.eps, job.magnitude});
}

}  // namespace

Decline pooled_job(Pass& pass, const PooledCall& call) {
  std::visit([&](const auto& job) { run_job(pass, job); }, call.job);
  return nullptr;
}

}  // namespace ferry::vulkan
