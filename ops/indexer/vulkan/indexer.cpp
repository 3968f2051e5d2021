#include "offload/vulkan/shaders.hpp"
#include "ops/common/cache_layout.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/indexer/kernels.hpp"
#include "ops/indexer/vulkan/arguments.h"

namespace ferry::vulkan {

Decline index_scores(Pass& pass, const ScoresCall& call) {
  constexpr int kThreads = 128;
  const Index tokens = call.q.extent(0), heads = call.q.extent(1), width = call.q.extent(2);
  const Index columns = lesser(call.scores.extent(1), call.paging.most_keys());
  if (!are_short({heads, columns})) return kTooLong;
  const CacheKind kind = kind_of(call.cache);
  const bool whole = kind != CacheKind::wide || (width % 8 == 0 && rows_aligned(call.q, call.cache));
  pass.run(shaders::scores,
           {tokens * ceil_div(columns, kThreads),
            kThreads,
            {int(call.q.type()), int(kind), whole},
            2 * kWorkOfAFlop * double(tokens * columns) * double(heads * width)},
           ScoreArguments{pages_in(pass, call.paging),
                          {pass.in(call.q), byte_stride(call.q, 0)},
                          rows_out(pass, call.scores),
                          pass.in(call.weights),
                          pass.in(call.cache),
                          int(heads),
                          int(width),
                          int(columns),
                          int(lesser<Index>(call.all_kept, INT32_MAX)),
                          call.scale});
  return nullptr;
}

Decline top_k(Pass& pass, const TopKCall& call) {
  const Index rows = call.scores.extent(0), columns = call.scores.extent(1), k = call.positions.extent(1);
  if (!are_short({columns, k})) return kTooLong;
  pass.run(shaders::top_k,
           {k > 0 ? rows : 0,
            greater(threads_for_row(pass, columns, 8), kLeastThreads),
            {},
            32 * kWorkOfAByte * double(call.scores.size())},
           TopKArguments{call.paging ? pages_in(pass, *call.paging) : PageTable{}, rows_in(pass, call.scores),
                         pass.in(call.lengths), pass.out(call.positions), int(columns), int(k)});
  return nullptr;
}

}  // namespace ferry::vulkan
