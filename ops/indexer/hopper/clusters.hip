// Top-k of a few long rows in one launch. A cluster of workgroups shares a row, and each reads the others' tallies.
// Its twin is tuned/top_k.hip.
#include "offload/arch/hopper.hpp"
#include "offload/hip/pass.hpp"
#include "ops/indexer/tuned/selector.hpp"

namespace ferry::tuned {
namespace {

using namespace selection;

constexpr int kThreads = 1024, kWaves = kThreads / kWaveWidth, kLongest = kKeysAThread * kThreads;
using Body = Selector<kThreads>;
static_assert(Body::kOwnBins == 2 && kWaves == kWaveWidth);

struct Shared : Body::Shared {
  Word wave_tallies[kDigits][kWaves];  // of the bins that each wave has, from the top
  Dual marked;                         // scores above the cut, and on it
};

// Of lanes in order: the one whose `value` takes the sum to `needed`. It is left with what that one must give.
FERRY_DEVICE int reaching(int value, int& needed) {
  const int through = running_sum(value), found = __ffs(Word(ballot(through >= needed))) - 1;
  needed -= shuffle(through - value, found);
  return found;
}

// By one wave: first among the waves' tallies, then among the bins of one.
template <int kSize>
FERRY_DEVICE void find_digit(Shared& shared, int pass, int needed) {
  int sum = 0, lower = 0, upper = 0;
#pragma unroll
  for (int rank = 0; rank < kSize; ++rank) sum += hopper::of_member(shared.wave_tallies[pass][lane()], rank);
  const int bin = kBins - 2 - 2 * (reaching(sum, needed) * kWaveWidth + lane());
#pragma unroll
  for (int rank = 0; rank < kSize; ++rank) {
    const Dual pair = hopper::of_member(reinterpret_cast<const Dual&>(shared.tallies[pass][bin]), rank);
    lower += pair.word[0], upper += pair.word[1];
  }
  if (reaching(lower + upper, needed) != lane()) return;
  const bool first = needed <= upper;
  shared.digit = bin + first, shared.needed = first ? needed : needed - upper, shared.tally = first ? upper : lower;
}

template <int kSize>
FERRY_DEVICE Cut find_cut(const Body::Segment& segment, Shared& shared, int k) {
  Cut cut{0, k};
#pragma unroll
  for (int pass = 0; pass < kDigits; ++pass) {
    segment.tally(shared, cut.key, pass);
    const Dual own = reinterpret_cast<const Dual&>(shared.tallies[pass][kBins - 2 - 2 * threadIdx.x]);
    const int sum = wave_sum(int(own.word[0] + own.word[1]));
    if (lane() == 0) shared.wave_tallies[pass][wave_index()] = sum;
    hopper::meet_cluster();
    if (wave_index() == 0) find_digit<kSize>(shared, pass, cut.ties);
    barrier();
    if (shared.extend(cut, pass)) break;
  }
  return cut;
}

template <int kSize>
__global__ __cluster_dims__(kSize, 1, 1) __launch_bounds__(kThreads) void select_together(Select p) {
  auto& shared = dynamic_shared<Shared>();
  const Index row = blockIdx.x / kSize;
  const int rank = int(blockIdx.x % kSize);
  shared.clear();
  begin_kernel();
  const int length = Body::length_of(p, row);
  const Keys keys = p.paging.table ? p.paging.keys(row) : Keys{};
  if (length <= p.k) return rank == 0 ? Body::write(p, shared, keys, {row, 0, 0, length, p.k, false}) : void();

  const int each = (length + 4 * kSize - 1) / (4 * kSize) * 4, begin = rank * each;
  const int count = lesser(length - begin, each);
  const Body::Segment segment{p, row * p.stride + begin, count};
  const Cut cut = find_cut<kSize>(segment, shared, p.k);
  segment.mark(shared, cut.key);
  const Body::Marks marks{shared, count};
  if (threadIdx.x == 0) shared.marked = {{Word(marks.above()), Word(marks.tied())}};
  hopper::meet_cluster();
  const Dual theirs = lane() < rank ? hopper::of_member(shared.marked, lane()) : Dual{};
  const int above = wave_sum(int(theirs.word[0])), taken = lesser(wave_sum(int(theirs.word[1])), cut.ties);
  hopper::leave_cluster();
  marks.list_winners(shared, cut.ties - taken);
  const int winners = marks.above() + lesser(marks.tied(), cut.ties - taken);
  Body::write(p, shared, keys, {row, above + taken, begin, winners, winners, true});
  hopper::await_cluster();
}

}  // namespace

Decline top_k_in_clusters(Pass& pass, const TopKCall& call) {
  const Index rows = call.scores.extent(0), columns = call.scores.extent(1);
  const int size = 10 * rows <= pass.compute_units ? 8 : 4;  // not every multiprocessor can be part of a cluster of 8
  if (call.positions.size() == 0 || call.positions.extent(1) > kMostWinners || columns <= kLongest / 2 ||
      columns > size * kLongest || 9 * rows > 2 * pass.compute_units)
    return "there must be a few long rows";
  for_each_level(call, size * kLongest, pass.carver, [&](const Select& p) {
    pass.launch("top_k", size == 8 ? select_together<8> : select_together<4>, {rows * size, kThreads, sizeof(Shared)},
                p);
  });
  return nullptr;
}

}  // namespace ferry::tuned
