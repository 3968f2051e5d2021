// Which arguments ordinary attention's tuned kernels take, and how the work is shared out.
#include "ops/attention/tuned/heads.hpp"

namespace ferry::tuned {
namespace heads {
namespace {

constexpr Index kMostRecords = 16384, kMostSplits = 64, kSectionBytes = 16 << 20;
constexpr int kMostNarrowPasses = 4;  // over the same keys

// By a model of microseconds. Workgroups run in rounds, and a step of one takes a load's latency, or its share of the
// memory's bandwidth.
Index narrow_splits(const Pass& pass, const Job& p, Index items, Index keys, Index most) {
  constexpr double kEnds = 2, kJoin = 2, kJoinedSplit = 0.05, kUnitBytes = 22e3;
  const double latency = 1 + (p.width + p.values) / 170.0;
  constexpr int kStepKeys = 4 * kStripColumns;
  const Index room = pass.compute_units * (greater(p.width, p.values) > 8 * kLines || kWaveWidth > 32 ? 2 : 3);
  const auto time = [&](Index splits) {
    const double share = double(keys) / double(splits), bytes = share * 2 * (p.width + p.values);
    const auto round = [&](Index count) {
      return count == 0 ? 0
                        : kEnds + greater(double(ceil_div(ceil_div(keys, splits), kStepKeys)) * latency,
                                          double(count) * bytes / (kUnitBytes * pass.compute_units));
    };
    const Index whole = items * splits / room;
    return double(whole) * round(room) + round(items * splits % room) +
           (splits > 1 ? kJoin + double(splits) * kJoinedSplit : 0);
  };
  Index best = 1;
  double least = time(1);
  for (Index splits = 2; splits <= most; ++splits)
    if (const double its = time(splits); its < least) best = splits, least = its;
  return best;
}

}  // namespace
}  // namespace heads

Decline multi_head(Pass& pass, const MultiHeadCall& call) {
  using namespace heads;
  Job p;
  if (const Decline reason = describe_job(call, p)) return reason;
  p.tickets = pass.counters;
  const Index queries = p.queries, rows = call.q.extent(0) * queries * p.heads;

  // A workgroup takes the sequences among its tokens in turn, so it has no more tokens than a mean sequence.
  const Index group = p.heads / p.key_heads, each = ceil_div(queries, greater(call.paging.sequences, 1));
  const bool narrow = each * ceil_div(group, kLines) <= kMostNarrowPasses;
  p.run = int(lesser<Index>(group, narrow ? kLines : kWideRows)), p.parts = int(ceil_div(group, p.run));
  p.tokens = narrow ? 1 : int(lesser<Index>(each, kWideRows / p.run)), p.bands = int(ceil_div(queries, p.tokens));
  const Index seen = greater(p.window, 1), items = Index{p.sources} * p.parts * p.bands;
  p.section =
      int(narrow && p.bands == 1 ? p.sources
                                 : clamp_index(kSectionBytes / (2 * seen * (p.width + p.values)), 1, p.sources));
  const Index most = clamp_index(lesser(kMostRecords / rows, seen / (narrow ? 128 : 256)), 1, kMostSplits);
  p.splits = int(narrow ? narrow_splits(pass, p, items, seen, most) : clamp_index(pass.compute_units / items, 1, most));
  p.items = int(items * p.splits);
  p.records = pass.carver.take<Record>(p.splits > 1 ? rows * p.splits : 0, 1);

  (narrow ? launch_narrow : launch_wide)(pass, p);
  if (p.splits > 1) launch_join(pass, p);
  return nullptr;
}

}  // namespace ferry::tuned
