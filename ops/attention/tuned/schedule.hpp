// How tuned MLA shares out its work, which the device decides from the lengths.
//
// A unit is a group of one sequence's tokens, whose heads are its rows, and it costs its tiles of keys. All units'
// tiles are laid end to end and cut into equal shares, one for each worker. A worker is a workgroup for each 64 rows of
// a unit; they read the same keys at the same time. Where a cut falls within a unit, its pieces are merged afterwards.
#pragma once

#include "offload/arch/scan.hpp"
#include "offload/hip/pass.hpp"
#include "ops/attention/tuned/arguments.hpp"

namespace ferry::tuned::attention {

using namespace tile;

/// The waves that share 16 rows of queries, and the rows of a workgroup.
constexpr int kSharers = kSums / 2, kRows = 128 / kSharers;

/// Of no tokens and no cost, if an earlier token leads the group. A unit with no key still has a tile.
struct Unit {
  const std::int32_t* entries;
  int tokens, keys, seen_by_all, cost;
};

/// The shared memory that finding a share takes.
template <int kThreads>
struct alignas(16) Plan {
  int wave_sums[kThreads / kWaveWidth];
  int token, skipped;  // where the share starts
  Unit unit;           // of that token
};

/// A workgroup's run of tiles of one unit.
struct Piece {
  int token, first_row, rows;  // the workgroup's rows of the unit
  const std::int32_t* entries;
  int begin, end, tiles;  // its keys, and their tiles
  int seen_by_all;        // the keys of the unit's first token
  int slot;               // or -1 for a whole unit

  FERRY_DEVICE const bf16* queries(const Attend& p) const {
    return p.q + (Index{token} * p.heads + first_row) * kWidth;
  }

  /// The keys that a row sees.
  FERRY_DEVICE int limit(const Attend& p, int row) const {
    if (seen_by_all >= end) return end;
    return int(p.paging.keys(token + (first_row + lesser(row, rows - 1)) / p.heads).count);
  }

  FERRY_DEVICE Results results(const Attend& p) const {
    const Index row = (slot < 0 ? Index{token} : Index{slot} * p.group) * p.heads + first_row;
    bf16* out = slot < 0 ? p.whole.out : p.parts.out;
    float* lse = slot < 0 ? p.whole.lse : p.parts.lse;
    return {out + row * kRank, lse ? lse + row : nullptr};
  }
};

/// A worker's share, in tiles of kKeys.
template <int kKeys, int kThreads>
class Share {
 public:
  /// For all threads together. It calls `begin_kernel` as late as it can: equal lists need no look at memory.
  FERRY_DEVICE Share(const Attend& p, Plan<kThreads>& plan) : plan_(plan) {
    int total = 0;
    if (p.paging.equal_lists()) {
      const int cost = cost_of(p, int(p.paging.width)), start = take(p, total = cost * p.tokens);
      const int token = int(Word(start) / cost), keys = int(p.paging.width);
      if (threadIdx.x == 0)
        begin_at(token, start - token * cost, {p.paging.table + token * p.paging.stride, 1, keys, keys, cost});
    } else {
      total = search(p);
    }
    barrier();
    token_ = left_ > 0 ? agreed(plan.token) : 0;
    if (p.paging.equal_lists()) begin_kernel();
    if (threadIdx.x == kThreads - 1 && p.splits && blockIdx.x % Word(p.row_blocks) == 0) record(p, total);
  }

  /// Whether another piece may follow.
  FERRY_DEVICE bool goes_on() const { return left_ > 0; }

  /// False when the share is done.
  FERRY_DEVICE bool next(const Attend& p, Piece& piece) {
#pragma unroll 1
    for (; left_ > 0; ++token_) {
      const bool opens = token_ == agreed(plan_.token);
      Unit unit = plan_.unit;
      if (!opens) unit = unit_of(p, token_);
      const int skipped = opens ? agreed(plan_.skipped) : 0, cost = agreed(unit.cost),
                taken = lesser(cost - skipped, left_);
      const int first = greater(skipped - p.charge, 0), tiles = skipped + taken - p.charge - first;
      const int first_row = (int(blockIdx.x) - worker(p) * p.row_blocks) * kRows;
      const int rows = lesser(agreed(unit.tokens) * p.heads - first_row, kRows);
      left_ -= taken;
      if (rows <= 0 || tiles <= 0) continue;
      piece = {.token = token_++,
               .first_row = first_row,
               .rows = rows,
               .entries = unit.entries,
               .begin = first * kKeys,
               .end = lesser((first + tiles) * kKeys, agreed(unit.keys)),
               .tiles = tiles,
               .seen_by_all = agreed(unit.seen_by_all),
               .slot = tiles == cost - p.charge ? -1 : 2 * worker(p) + (first == 0)};
      return true;
    }
    return false;
  }

 private:
  // Worker w starts at w * total / workers, so units of equal cost start with a worker wherever they can.
  struct Cuts {
    FERRY_DEVICE Cuts(const Attend& p, Word total)
        : total(total), workers(lesser(greater(total >> p.least_shift, 1U), Word(p.workers))) {}
    FERRY_DEVICE int start(Word worker) const {
      const Word w = lesser(worker, workers);
      return int(w * (total / workers) + w * (total % workers) / workers);
    }
    FERRY_DEVICE int owner(Word tile) const { return int((std::uint64_t{tile + 1} * workers - 1) / total); }
    Word total, workers;
  };

  static FERRY_DEVICE int worker(const Attend& p) {
    return int(p.row_blocks == 1 ? blockIdx.x : blockIdx.x / Word(p.row_blocks));
  }
  static FERRY_DEVICE int cost_of(const Attend& p, int keys) {
    return p.charge + int(Word(greater(keys, 1) - 1) / kKeys) + 1;
  }

  static FERRY_DEVICE Unit unit_of(const Attend& p, int token) {
    const Span span = p.paging.span(token);
    const int tokens = span.group(token, p.group, p.tokens);
    const Keys last = p.paging.keys(token + greater(tokens, 1) - 1, span);
    return {last.entries, tokens, int(last.count), int(p.paging.keys(token, span).count),
            tokens == 0 ? 0 : cost_of(p, int(last.count))};
  }

  FERRY_DEVICE int take(const Attend& p, int total) {
    const Cuts cuts(p, total);
    const int start = uniform(cuts.start(worker(p)));
    left_ = uniform(cuts.start(worker(p) + 1)) - start;
    return start;
  }

  FERRY_DEVICE void begin_at(int token, int skipped, const Unit& unit) {
    plan_.token = token, plan_.skipped = skipped, plan_.unit = unit;
  }

  // Each thread prices a run of tokens. Gives the cost of all.
  FERRY_DEVICE int search(const Attend& p) {
    const int run = (p.tokens - 1) / kThreads + 1;
    const int first = lesser(int(threadIdx.x) * run, p.tokens), end = lesser(first + run, p.tokens);
    begin_kernel();
    Unit unit = {};
    int mine = 0;
#pragma unroll 1
    for (int token = end - 1; token >= first; --token) mine += (unit = unit_of(p, token)).cost;
    const Scan sums = scan(mine, plan_.wave_sums);
    if (int token = first, skipped = take(p, agreed(sums.total)) - sums.before; Word(skipped) < Word(mine)) {
#pragma unroll 1
      for (; skipped >= unit.cost; unit = unit_of(p, ++token)) skipped -= unit.cost;
      begin_at(token, skipped, unit);
    }
    return sums.total;
  }

  FERRY_DEVICE void record(const Attend& p, int total) const {
    Split split = {};
    if (left_ > 0 && plan_.skipped > p.charge) {
      const Cuts cuts(p, total);
      const int at = cuts.start(worker(p)) - plan_.skipped, owner = cuts.owner(at + p.charge);
      split = {token_, plan_.unit.tokens * p.heads, owner, cuts.owner(at + plan_.unit.cost - 1) - owner + 1};
    }
    p.splits[worker(p)] = split;
  }

  Plan<kThreads>& plan_;
  int token_ = 0, left_ = 0;
};

/// Of the main loop that the target has.
int keys_a_tile(const Pass& pass, bool fp8);
void launch_main_loop(Pass& pass, const Attend& p, bool fp8);

void launch_narrow_loop(Pass& pass, const Attend& p, bool fp8);

/// A job is a worker if `p` has splits, and else a token.
void launch_merge(Pass& pass, Merge p, Index jobs);

}  // namespace ferry::tuned::attention
