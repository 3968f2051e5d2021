#include "ops/linear/vulkan/tiling.hpp"

#include "offload/vulkan/shaders.hpp"
#include "ops/linear/vulkan/arguments.h"

namespace ferry::vulkan {
namespace {

using Loop = Tiling::Loop;

constexpr Index kMostStreamed = kMostFusedTokens;  // on one matrix

// The threads that share some rows, in groups of `lanes`. They go through a long row in even turns.
struct Team {
  Team(const Adapter& adapter, Index columns) : lanes(adapter.subgroup) {
    const Index pieces = greater<Index>(ceil_div(columns, 32), 1);
    while (lanes > 8 && 7 * round_up(pieces, lanes) > 8 * pieces) lanes /= 2;
    threads = int(round_up(ceil_div(pieces, ceil_div(pieces, kLeastThreads)), lanes));
    while (in_workgroup * threads < 128) in_workgroup *= 2;
    threads = int(round_up(threads, greater(adapter.subgroup / in_workgroup, 1)));  // for whole subgroups
  }

  int lanes, threads, in_workgroup = 1;
};

ProductShader design_stream(Pass& pass, const Tiling& tiling, const Product& p, bool whole) {
  constexpr Index kThreadsOfAUnit = 512, kMostSums = 2048;  // the latter in shared memory
  const Adapter& adapter = pass.adapter();
  const Type type = p.weights.type;
  const bool dots = is_gguf(type) && p.x.type() == Type::bf16 && whole && pass.takes_tuned();
  const Team team{adapter, p.weights.columns};
  const int threads = team.in_workgroup * team.threads;
  // A thread's rows share its work on x, so there are only as many workgroups as a GPU surely runs at once.
  const Index of_a_matrix = kThreadsOfAUnit / threads * adapter.compute_units / (tiling.count * p.x.extent(0));
  const Index share = ceil_div(p.weights.rows * (p.up ? 2 : 1), team.in_workgroup * greater<Index>(of_a_matrix, 1));
  // Wide codes, and those in two planes, take twice the registers while they wait.
  const bool is_light = dots && type != Type::q8_0 && type != Type::q3_k && type != Type::q5_k && type != Type::q6_k;
  const int each =
      is_light && 4 * tiling.tile <= lesser(8, team.lanes) && 7 * round_up(share, 4) <= 8 * round_up(share, 2) ? 4 : 2;
  const int most_passes = int(clamp_index(kMostSums / (each * tiling.tile * threads / team.lanes), 1, 32));
  const int passes = int(ceil_div(ceil_div(share, each), ceil_div(share, Index{each} * most_passes)));
  return {&shaders::few_tokens,
          threads,
          team.in_workgroup * each * passes,
          {each, team.lanes, team.threads / team.lanes, most_passes, dots},
          passes};
}

// f16 holds the other formats exactly, or as closely as the contract asks.
ProductShader design_matrices(Pass& pass, const Tiling& tiling, const Matrix& w) {
  pass.takes_matrices();
  const int terms = w.type == Type::f32 || w.type == Type::e4m3 || w.type == Type::e4m3_fnuz ? 2 : 1;
  const int rows = 4 * pass.adapter().subgroup;
  constexpr Index kBesides = 11 << 10;  // the largest table, and the numbers of each row and token
  const bool deep = (terms * rows + tiling.tile) * 9 * 16 + kBesides <= pass.adapter().shared_bytes;
  return {&shaders::matrix_tiles, 2 * rows, rows, {deep ? 2 : 1, terms}};
}

}  // namespace

Tiling::Tiling(Pass& pass, Type x, Index tokens, const ConstView& ids, const Matrix& w) : groups(ids) {
  const Index matrices = w.count;
  const Index each = ids ? ceil_div(tokens, greater<Index>(matrices, 1)) : tokens;
  if (ids ? each <= 2 || tokens <= kMostStreamed : tokens <= kMostStreamed) {
    // The digits of four tokens would take too many registers.
    const Index most = is_gguf(w.type) || pass.adapter().subgroup < 8 ? 2 : 4;
    loop = Loop::few_tokens, tile = ids || tokens <= 1 ? 1 : tokens == 2 ? 2 : most;
  } else if (const Index least = Index{2} * pass.adapter().matrices.m; x == Type::bf16 && pass.has_matrices()) {
    loop = Loop::matrix_tiles, tile = each <= least ? least : each <= 2 * least ? 2 * least : 4 * least;
  } else {
    loop = Loop::plain_tiles, tile = each <= 32 ? 16 : 64;
  }
  count = ceil_div(tokens, tile);
  if (!ids || loop == Loop::few_tokens) return;
  count = tokens / tile + matrices + 1;
  const View sorted = pass.carver.take(Type::i32, {tokens + 3 * count});
  pass.run(shaders::sort, {matrices + 1, kLeastThreads},
           SortArguments{pass.in(ids), pass.out(sorted), int(tokens), int(matrices), int(tile)});
  groups = sorted;
}

ProductShader design_product(Pass& pass, const Tiling& tiling, const Product& p, bool whole) {
  if (tiling.loop == Loop::few_tokens) return design_stream(pass, tiling, p, whole);
  return tiling.loop == Loop::matrix_tiles ? design_matrices(pass, tiling, p.weights)
                                           : ProductShader{&shaders::plain_tiles, 256, 64};
}

Index splits_for(const Pass& pass, const Tiling& tiling, Index tiles, Index columns, Index bytes_each) {
  constexpr Index kLeastColumns = 256, kMostBytes = 8 << 20;
  if (tiling.groups || tiling.loop == Loop::few_tokens) return 1;
  return greater<Index>(
      std::min({2 * pass.adapter().compute_units / tiles, columns / kLeastColumns, kMostBytes / bytes_each}), 1);
}

}  // namespace ferry::vulkan
