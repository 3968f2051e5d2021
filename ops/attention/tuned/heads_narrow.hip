// The kernels of ordinary attention for a few queries.
#include "ops/attention/tuned/head_walker.hpp"

namespace ferry::tuned::heads {
namespace {

constexpr int kWaves = 4, kThreads = kWaves * kWaveWidth;

struct Shared {
  Record records[kLines][kWaves];
};

template <int kWidth>
__global__ __launch_bounds__(kThreads, kWidth == kMostWidth ? 2 : 3) void attend_few(Job p) {
  auto& shared = dynamic_shared<Shared>();
  Item item{p, blockIdx.x};
  // With no pages to look up, the first keys and values can be on their way to the cache while the kernel before ends.
  const bool early = kTarget.dependent_launch && !p.paging.table;
  if (!early) begin_kernel();
  const Piece piece = item.next<kWalkedKeys>(p);
  if (early) {
    const int key = piece.begin + int(threadIdx.x);
    prefetch_key(p, piece, key < piece.end ? key : -1);
    begin_kernel();
  }
  Walker<kWidth, kWaves> walker{p, piece};
  walker.run();
  walker.leave(shared.records);
  barrier();
  const int column = int(threadIdx.x % (kWidth / 2) * 2);
  for (int row = int(threadIdx.x / (kWidth / 2)); row < piece.rows && column < p.values; row += 2 * kThreads / kWidth)
    Pair::of<kWaves>(shared.records[row], kWaves, column).write(reread(p), piece, piece.row(reread(p), row), column);
}

constexpr int kJoinThreads = kMostWidth / 2;

__global__ __launch_bounds__(kJoinThreads) void join_splits(Job p) {
  const Word token = blockIdx.x / Word(p.heads), batch = token / Word(p.queries);
  const int column = 2 * int(threadIdx.x);
  std::byte* out = p.out.at(int(batch), token - batch * p.queries, int(blockIdx.x - token * p.heads));
  begin_kernel();
  if (column >= p.values) return;
  const Record* records = p.records + blockIdx.x * p.splits;
  constexpr int kInFlight = kTarget.scalar_loads ? 8 : 16;
  const Pair whole = p.splits > kInFlight ? Pair::of<2 * kInFlight>(records, p.splits, column)
                                          : Pair::of<kInFlight>(records, p.splits, column);
  whole.write_result(p, out, column);
}

}  // namespace

void launch_narrow(Pass& pass, const Job& p) {
  constexpr int kLeastWidth = 8 * kLines;
  // NOLINTBEGIN(misc-redundant-expression): on AMD's GPUs the two widths are one
  pass.launch("multi_head_attention",
              greater(p.width, p.values) > kLeastWidth ? attend_few<kMostWidth> : attend_few<kLeastWidth>,
              {p.items, kThreads, sizeof(Shared)}, p);
  // NOLINTEND(misc-redundant-expression)
}

void launch_join(Pass& pass, const Job& p) {
  pass.launch("multi_head_attention", join_splits, {Index{p.sources} / p.key_heads * p.queries * p.heads, kJoinThreads},
              p);
}

}  // namespace ferry::tuned::heads
