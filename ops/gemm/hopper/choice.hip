// The plans of Hopper's `gemm`, a model of their times, and whether the portable kernel promises less.
#include "offload/alignment.hpp"
#include "ops/gemm/cost.hpp"
#include "ops/gemm/hopper/job.hpp"
#include "ops/gemm/schedule.hpp"

namespace ferry::tuned {
namespace gemms {
namespace {

using ferry::gemms::Lines, ferry::gemms::Round, ferry::gemms::partial_bytes, ferry::gemms::overlapped;

// Nanoseconds of one compute unit, fitted as those of ops/gemm/tiles.hpp are.
constexpr double kStart = 2500;  // beyond a portable kernel's
constexpr double kJoin = 3350, kPartialByte = 0.06;
constexpr double kWidening = 1.15;  // the factor on a stage of f32
// For an element of c: in rows, more if they are off 32-byte boundaries; against its grain; by bulk copies.
constexpr double kEntry = 0.16, kRaggedEntry = 0.029, kCrossedEntry = 0.15, kBoxEntry = 0.044;
// Memory takes so much longer for a byte of f64 or f32 where the lines of c are off 32-byte boundaries.
constexpr double kRaggedByte = 0.04;
// To start a stage's copies, in 16 bits and in more; and for a thread's copy of a line, of 16 bytes, or of an element.
constexpr double kTurnOfHalves = 444, kTurn = 211, kThreadsLine = 3.2, kQuad = 0.092, kSingle = 0.093;
// For 128 bytes from the L2, which all units share: by a bulk copy, more if off 32-byte boundaries; or of f64 or f32.
constexpr double kLine = 1.8, kOddLine = 2.1, kWordsLine = 1.1;
// An operand of so few bytes lies in one slice of the L2, where all units queue for each line.
constexpr double kSliceBytes = 2048, kQueuedLine = 57;

// Of a or b^T in 16 bits.
bool has_runs(const ConstView& view) { return view.stride(is_turned(view) ? 1 : 2) == 1; }
bool suits_bulk_copies(const ConstView& view) {
  const ConstView runs = is_turned(view) ? view.transpose(1, 2) : view;
  return rows_aligned(runs) && (runs.extent(1) == 1 || runs.stride(1) > 0) &&
         greater(runs.stride(0), runs.stride(1)) < Index{1} << 38;
}

class Model {
 public:
  using Plan = gemms::Plan;

  Model(Index units, Index room) : units_(units), room_(lesser(room, ferry::gemms::kMostPartialBytes)) {}
  std::array<Index, 2> key() const { return {units_, room_}; }

  template <class Visit>
  void for_each_plan(const GemmCall& g, Visit visit) const {
    const Index size = size_of(g.a.type()), k = g.a.extent(2), most = ferry::gemms::most_splits(g, room_);
    const std::span tiles = tiles_of(g.a.type());
    const bool by_threads = size == 2 && !(suits_bulk_copies(g.a) && suits_bulk_copies(g.b.transpose(1, 2)));
    for (const bool turned : {false, true}) {
      // Writing c against its grain can pay where that leaves less of the tiles empty.
      if (turned && g.c.extent(1) >= g.c.extent(2)) continue;
      const Index m = g.c.extent(1 + turned), n = g.c.extent(2 - turned);
      for (const Tile& tile : tiles) {
        const Index bands = ceil_div(m, tile.rows), others = g.c.extent(0) * ceil_div(n, tile.columns);
        if (bands * others >= 1 << 30 || (by_threads && tile.columns > kWidestByThreads)) continue;
        for (const int cluster : {1, 2}) {
          if (cluster > 1 && (size > 2 || by_threads || bands < 2 || n <= 64)) continue;
          // The splits worth trying give each compute unit a whole number of tiles.
          for (const Index each : {0, 1, 2, 3}) {
            const Index splits = clamp_index(each * units_ / (round_up(bands, cluster) * others), 1, most);
            if (each > 0 && splits == 1) continue;
            const Index share = round_up(ceil_div(k, splits), tile.depth);
            visit(Plan{int(&tile - tiles.data()), cluster, by_threads, ceil_div(k, share), share}, turned,
                  Round{units_ / cluster, Index{tile.rows} * cluster, tile.columns});
          }
        }
      }
    }
  }

  double nanoseconds(const GemmCall& g, const Plan& plan) const {
    const Tile& tile = tiles_of(g.a.type())[plan.tile];
    const Index size = size_of(g.a.type()), m = g.c.extent(1), n = g.c.extent(2),
                share = lesser(plan.share, g.a.extent(2));
    const Index items =
        plan.splits * g.c.extent(0) * ceil_div(m, tile.rows * plan.cluster) * plan.cluster * ceil_div(n, tile.columns);
    const auto turns = double(ceil_div(share, tile.depth));
    const double stages = size == 2 ? turns : double(round_up(share, 8)) / tile.depth * (size == 4 ? kWidening : 1);
    const Copies a = copies(g.a, tile.rows, 1, tile, plan),
                 b = copies(g.b.transpose(1, 2), tile.columns, plan.cluster, tile, plan);
    const double entry = size == 2 && plan.splits == 1 && stores_boxes(g) ? kBoxEntry
                         : plan.splits == 1 && g.c.stride(1) < g.c.stride(2)
                             ? kCrossedEntry
                             : kEntry + (n * size % 32 != 0 ? kRaggedEntry : 0);
    // In 16 bits each wave stores 16 rows, and the others wait for the first.
    const Index rows = size == 2 ? lesser<Index>(m, 16) * kMultiplyingWaves : lesser<Index>(m, tile.rows);
    const double ending = tile.ending + double(rows * lesser<Index>(n, tile.columns)) * entry;
    const auto rounds = double(ceil_div(items, units_));
    const double work =
        rounds * ending + overlapped(rounds * stages * tile.stage,
                                     rounds * turns * ((size == 2 ? kTurnOfHalves : kTurn) + a.issue + b.issue),
                                     double(items) / double(units_) * turns * (a.cache + b.cache));
    const double join =
        plan.splits > 1 ? kJoin + double(partial_bytes(g, plan.splits)) * kPartialByte / double(units_) : 0;
    const bool is_ragged = size > 2 && plan.splits == 1 && greater(g.c.stride(1), g.c.stride(2)) * size % 32 != 0;
    const double ragged = is_ragged ? double(g.c.size() * size) * kRaggedByte / double(units_) : 0;
    return kStart + join + overlapped(work, ferry::gemms::memory_nanoseconds(g, int(units_)) + ragged);
  }

 private:
  struct Copies {
    double issue, cache;
  };

  // Of a stage of a, or of b^T, that `members` share.
  static Copies copies(const ConstView& view, int rows, int members, const Tile& tile, const Plan& plan) {
    const Lines lines{view};
    const Index size = size_of(view.type()), inside = lesser<Index>(rows, lines.rows), k = view.extent(2);
    if (size > 2) {
      const auto count = double(lines.turned ? rows * lesser<Index>(tile.depth, round_up(k, 8)) : inside * tile.depth);
      const double bytes = count * double(size);
      return {(lines.alignment | lines.bytes) % 16 == 0 ? bytes / 16 * kQuad : count * kSingle,
              bytes / 128 * (lines.alignment < 32 ? 1.25 : 1) * kWordsLine};
    }
    const auto count = double(lines.turned ? round_up(inside, 64) : inside) / members;
    if (plan.by_threads) return {count * kThreadsLine, 0};
    const double queued =
        double(lines.turned ? lesser<Index>(k, 64) : inside) * lesser(1.0, kSliceBytes / double(view.size() * size));
    return {0, count * (kLine + (lines.alignment < 32 ? kOddLine : 0)) + queued * kQueuedLine};
  }

  Index units_, room_;
};

}  // namespace
}  // namespace gemms

Decline gemm(Pass& pass, const GemmCall& call) {
  using namespace gemms;
  const Index size = size_of(call.a.type());
  if (call.c.size() == 0 || call.a.size() == 0) return "no array may be empty";
  if (greater(greater(call.c.extent(0), call.c.extent(1)), greater(call.c.extent(2), call.a.extent(2))) >= 1 << 29)
    return "each size must be under 2^29";
  if (size == 2 && !(has_runs(call.a) && has_runs(call.b.transpose(1, 2))))
    return "in 16 bits, the rows or the columns of a and b must be runs";
  if (size == 4 && !pass.fast_f64) return "this GPU's f64 matrix instruction is too slow for f32";
  const Index room = pass.room - pass.carver.bytes();
  const auto schedule = ferry::gemms::Schedule<Model>::of({pass.compute_units, room}, call);
  if (!std::isfinite(schedule.nanoseconds())) return "c must have under 2^30 tiles";
  if (!pass.insists && schedule.nanoseconds() >= portable_nanoseconds(call, pass.compute_units, pass.fast_f64, room))
    return "the portable kernel is as fast";
  schedule.for_each_part(call, [&](const GemmCall& g, const gemms::Plan& plan) {
    void* partial = pass.carver.take<std::byte>(partial_bytes(g, plan.splits), 1);
    if (!pass.launches) return;
    (size == 2 ? multiply_halves : multiply_words)(pass, g, plan, plan.splits > 1 ? partial : nullptr);
    if (plan.splits > 1) add_splits(pass, g, partial, plan.splits);
  });
  return nullptr;
}

}  // namespace ferry::tuned
