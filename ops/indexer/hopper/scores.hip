// The indexer's products by a warpgroup, which leave its waves free to widen keys. Their twin is WaveProducts.
#include "offload/arch/wgmma.hpp"
#include "ops/indexer/tuned/score_kernel.hpp"

namespace ferry::tuned {
namespace {

using namespace scoring;

struct WarpgroupProducts {
  static constexpr int kStrips = kHeadStep / kLines;
  using Heads = Quad[2][kHeadStep][8];  // two blocks of 64 columns, swizzled

  // The instruction gives each quarter a word of every Quad.
  static FERRY_DEVICE void store(Head* heads, int head, int place, const Quad& quad) {
    auto& row = reinterpret_cast<Heads*>(heads)[head / kHeadStep][place / 8][head % kHeadStep];
#pragma unroll
    for (int w = 0; w < 4; ++w) row[hopper::swizzled((place & 4) + w, head)].word[place % 4] = quad.word[w];
  }
  static FERRY_DEVICE void stored() { hopper::share_with_engines(); }

  template <int kFragments>
  static FERRY_DEVICE void multiply(const Head* heads, const Fragment (&keys)[kFragments][kDepth],
                                    Sums (&sums)[kFragments][kStrips]) {
    const std::uint64_t rows = hopper::describe_rows(heads);
    hopper::begin_products();
#pragma unroll
    for (int i = 0; i < 2 * kDepth * kFragments; ++i) {
      const int step = i / kFragments, w = step % 2 * 2;
      const Quad(&strips)[2] = keys[i % kFragments][step / 2].strip;
      hopper::multiply<kHeadStep, false>(
          sums[i % kFragments], {{strips[0].word[w], strips[1].word[w], strips[0].word[w + 1], strips[1].word[w + 1]}},
          rows + (step / 4 * kHeadStep * 8 + step % 4 * 2), step > 0);
    }
    hopper::commit_products();
    hopper::wait_products<0>();
#pragma unroll
    for (auto& own : sums) hopper::settle<kHeadStep>(own);
  }
};

}  // namespace

Decline index_scores(Pass& pass, const ScoresCall& call) {
  return score_with<WaveProducts, WarpgroupProducts>(pass, call);
}

}  // namespace ferry::tuned
