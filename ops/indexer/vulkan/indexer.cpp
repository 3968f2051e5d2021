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
  if (!are_short({tokens, heads, columns})) return kTooLong;
  const CacheKind kind = kind_of(call.cache);
  const bool whole = kind != CacheKind::wide || (width % 8 == 0 && rows_aligned(call.q, call.cache));
  const double flops = 2 * double(tokens * columns) * double(heads * width);
  Pass::Grid grid{
      tokens * ceil_div(columns, kThreads), kThreads, {int(call.q.type()), int(kind), whole}, kWorkOfAFlop * flops};
  const auto [m, n, k] = pass.adapter().matrices;
  const bool on_matrices = call.q.type() == Type::bf16 && whole && grid.groups > 0 && heads > 0 &&
                           heads <= Index{8} * m && width > 0 && width <= 128 && pass.takes_matrices();
  Index splits = 1;
  if (on_matrices) {
    const int keys = 2 * greater(m, n);
    const Index busy =
        greater<Index>(ceil_div(tokens, Index{8} * m / heads), lesser<Index>(call.paging.sequences, tokens));
    splits = lesser(ceil_div(Index{4} * pass.adapter().compute_units, busy), ceil_div(columns, Index{4} * keys));
    grid = {tokens * splits,
            8 * pass.adapter().subgroup,
            {int(kind), int(width), keys, 0, 0, 0, 0, 0, 0, m, n, k},
            4 * flops};
  }
  pass.run(on_matrices ? shaders::matrix_scores : shaders::plain_scores, grid,
           ScoreArguments{pages_in(pass, call.paging),
                          {pass.in(call.q), byte_stride(call.q, 0)},
                          rows_out(pass, call.scores),
                          pass.in(call.weights),
                          pass.in(call.cache),
                          int(heads),
                          int(width),
                          int(columns),
                          int(lesser<Index>(call.all_kept, INT32_MAX)),
                          call.scale,
                          int(tokens),
                          int(splits)});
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
