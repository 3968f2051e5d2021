// A counting sort of tokens into a dense list of tiles, which has no entry for a matrix without tokens.
//
// Atomics decide the order within a group. No result depends on it, since each token has a column of the sums to
// itself.
#include "offload/arch/scan.hpp"
#include "ops/linear/schedule.hpp"
#include "ops/linear/tuned/product.hpp"

namespace ferry::tuned {
namespace {

using namespace tile;

constexpr int kThreads = 512, kWaves = kThreads / kWaveWidth, kBatch = 8;

struct Sort {
  const std::int32_t* groups;
  int matrices;
  Tiles tiles;
};

struct Bins {
  Word members[kMostGroups + 1], first_tile[kMostGroups + 1];
  std::uint8_t share[kMostGroups + 1];  // tokens in each of the group's tiles but the last
  int wave_tiles[kWaves];
};
static_assert(kWarpgroupTile < 256);

template <class Visit>
FERRY_DEVICE void for_each_token(const Sort& p, Visit visit) {
  for (int first = int(threadIdx.x); first < p.tiles.tokens; first += kBatch * kThreads) {
    std::int32_t groups[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) groups[i] = p.groups[lesser(first + i * kThreads, p.tiles.tokens - 1)];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (first + i * kThreads < p.tiles.tokens) visit(first + i * kThreads, sorting_group(groups[i], p.matrices));
  }
}

__global__ __launch_bounds__(kThreads) void sort_tokens(Sort p) {
  auto& bins = dynamic_shared<Bins>();
  const int each = p.matrices / kThreads + 1, size = p.tiles.size;
  const int begin = int(threadIdx.x) * each, end = lesser(begin + each, p.matrices + 1);
  for (int group = begin; group < end; ++group) bins.members[group] = 0;
  begin_kernel();
  barrier();
  for_each_token(p, [&](int, int group) { shared_add(bins.members[group], 1); });
  barrier();

  int tiles = 0;
  for (int group = begin; group < end; ++group) tiles += (int(bins.members[group]) + size - 1) / size;
  int next = scan(tiles, bins.wave_tiles).before;
  for (int group = begin; group < end; ++group) {
    // A group's tiles are about equal, in steps of the narrowest.
    const int members = int(bins.members[group]), count = greater((members + size - 1) / size, 1);
    const int share = ((members + count - 1) / count + kNarrowTile - 1) / kNarrowTile * kNarrowTile;
    bins.members[group] = 0;
    bins.first_tile[group] = next;
    bins.share[group] = std::uint8_t(share);
    for (int left = members; left > 0; left -= share, ++next) {
      p.tiles.record(next)[Tiles::kGroup] = group;
      p.tiles.record(next)[Tiles::kMembers] = lesser(left, share);
    }
  }
  if (threadIdx.x == kThreads - 1) p.tiles.list[0] = next;
  barrier();

  for_each_token(p, [&](int token, int group) {
    const Word rank = shared_add(bins.members[group], 1), share = bins.share[group];
    p.tiles.record(bins.first_tile[group] + rank / share)[Tiles::kTokens + rank % share] = token;
  });
}

}  // namespace

Tiles sort_into_tiles(Pass& pass, const std::int32_t* groups, Index tokens, Index matrices, int size, bool distinct) {
  Tiles tiles{.size = size, .most = int(tokens), .tokens = int(tokens), .in_batch = 1};
  if (distinct) {
    tiles.groups = groups;
    return tiles;
  }
  tiles.most = int(lesser(tokens, matrices + 1 + tokens / size));
  tiles.list = pass.carver.take<std::int32_t>(1 + Index{tiles.most} * (Tiles::kTokens + size));
  pass.launch("sort_tokens", sort_tokens, {1, kThreads, sizeof(Bins)}, Sort{groups, int(matrices), tiles});
  return tiles;
}

}  // namespace ferry::tuned
