// Chooses the tile, and the number of splits of k, that a model of the device makes fastest; or the portable kernel.
#include <cmath>
#include <cstdio>  // DEV

#include "offload/alignment.hpp"
#include "ops/gemm/hopper/job.hpp"

namespace ferry::tuned {
namespace gemms {
namespace {

// Nanoseconds, those for a byte being of one compute unit.
constexpr double kStart = 3000, kJoin = 3000, kOperandByte = 1.0 / 21, kPartialByte = 0.06;

// Of a or b^T in 16 bits.
bool has_runs(const ConstView& view) { return view.stride(is_turned(view) ? 1 : 2) == 1; }
bool suits_bulk_copies(const ConstView& view) {
  const ConstView runs = is_turned(view) ? view.transpose(1, 2) : view;
  return rows_aligned(runs) && (runs.extent(1) == 1 || runs.stride(1) > 0) && greater(runs.stride(0), runs.stride(1)) < Index{1} << 38;
}

double nanoseconds(const Pass& pass, const GemmCall& g, const Plan& plan) {
  const Tile& tile = tiles_of(g.a.type())[plan.tile];
  const Index size = size_of(g.a.type()), units = pass.compute_units;
  const Index items = plan.splits * g.c.extent(0) * ceil_div(g.c.extent(1), tile.rows * plan.cluster) * plan.cluster *
                      ceil_div(g.c.extent(2), tile.columns);
  const double work = double(ceil_div(items, units)) *
                      (double(ceil_div(plan.share, tile.depth)) * tile.stage * (plan.cluster > 1 ? 0.97 : 1) + tile.ending);
  const double memory = double(g.a.size() + g.b.size() + g.c.size()) * double(size) * kOperandByte / double(units);
  const double partial_bytes = double(plan.splits * greater<Index>(size, 4)) * double(g.c.size());
  return kStart + (plan.splits > 1 ? kJoin + partial_bytes * kPartialByte / double(units) : 0) +
         std::cbrt(work * work * work + memory * memory * memory);
}

struct Choice {
  Plan plan;
  bool transposed;
  double nanoseconds = INFINITY;
};

Choice choose_plan(const Pass& pass, const GemmCall& call) {
  const Index size = size_of(call.a.type()), k = call.a.extent(2);
  const Index room = lesser(pass.room - pass.carver.bytes(), ferry::gemms::kMostPartialBytes);
  const Index most_splits = greater<Index>(room / (call.c.size() * greater<Index>(size, 4)), 1);
  const std::span tiles = tiles_of(call.a.type());
  const bool by_threads = size == 2 && (!(suits_bulk_copies(call.a) && suits_bulk_copies(call.b.transpose(1, 2))) || dev("PLAN", 0) >= 40);
  Choice best;
  const int forced = dev("PLAN", -1);  // DEV
  for (const bool turned : {false, true}) {
    // Only a narrow product can gain by writing c against its grain.
    if (turned && call.c.extent(1) >= lesser<Index>(call.c.extent(2), 128)) continue;
    const GemmCall g = turned ? transposed(call) : call;
    for (const Tile& tile : tiles) {
      const Index bands = ceil_div(g.c.extent(1), tile.rows), others = g.c.extent(0) * ceil_div(g.c.extent(2), tile.columns);
      if (bands * others >= 1 << 30 || (by_threads && tile.columns > kWidestByThreads)) continue;
      for (const int cluster : {1, 2}) {
        if (cluster > 1 && (size > 2 || by_threads || bands < 2 || g.c.extent(2) <= 64)) continue;
        if (forced >= 0 && (forced % 10 != &tile - tiles.data() || forced / 10 % 2 != turned || forced / 20 % 2 + 1 != cluster)) continue;  // DEV
        // The splits worth trying give each compute unit a whole number of tiles.
        for (const Index each : {0, 1, 2, 3}) {
          const Index splits = clamp_index(each * pass.compute_units / (round_up(bands, cluster) * others), 1, most_splits);
          if (each > 0 && splits == 1) continue;
          const Index share = round_up(ceil_div(k, splits), tile.depth);
          const Plan plan{int(&tile - tiles.data()), cluster, by_threads, ceil_div(k, share), share};
          if (const double time = nanoseconds(pass, g, plan); time < best.nanoseconds) best = {plan, turned, time};
        }
      }
    }
  }
  return best;
}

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
  const auto [plan, turned, time] = choose_plan(pass, call);
  const double theirs = portable_nanoseconds(call, pass.compute_units, pass.fast_f64);
  if (dev("SAY", 0)) { char t[99]; std::snprintf(t, 99, "%d %d %d %ld %.0f %.0f", plan.tile, int(turned), plan.cluster, plan.splits, time, theirs); setenv("SAID", t, 1); }  // DEV
  if (time == INFINITY) return "none";  // DEV
  if (dev("PLAN", -1) < 0)  // DEV
  if (time >= kStart + theirs * 1.2) return "the portable kernel is as fast";
  void* partial = pass.carver.take<std::byte>(plan.splits > 1 ? plan.splits * call.c.size() * greater<Index>(size, 4) : 0, 1);
  if (!pass.launches) return nullptr;
  const GemmCall g = turned ? transposed(call) : call;
  (size == 2 ? multiply_halves : multiply_words)(pass, g, plan, plan.splits > 1 ? partial : nullptr);
  if (plan.splits > 1) add_splits(pass, g, partial, plan.splits);
  return nullptr;
}

}  // namespace ferry::tuned
