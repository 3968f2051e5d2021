// Chooses the tile, and the number of splits of k, that a model of the device makes fastest.
#include <cmath>
#include <cstdio>  // DEV

#include "offload/omp/source.hpp"
#include "ops/gemm/kernels.hpp"
#include "ops/gemm/tiles.hpp"

namespace ferry {
namespace gemms {
namespace {

// In the units of `Cost`.
constexpr double kLaunch = 4000, kOperandByte = 1.0 / 22, kPartialByte = 0.1;
constexpr double kEntry = 1.6, kEntryTerm = 0.22, kEntryLatency = 5;
constexpr double kFillStages = 3;      // the latency of a tile's start and end
constexpr double kSingleHalves = 1.6;  // the factor on a stage of 16-bit values that are read one by one

double cube(double x) { return x * x * x; }

// Arithmetic, latency and memory overlap, though not perfectly.
double nanoseconds(const Launch& launch, const GemmCall& g, const Plan& plan, bool single_halves) {
  const Index size = size_of(g.a.type()), units = launch.compute_units;
  const double entries = double(g.c.size()), k = double(g.a.extent(2));
  const double memory =
      (double(g.a.size()) + double(g.b.size()) + entries) * double(size) * kOperandByte / double(units);
  double work = entries * (kEntry + k * kEntryTerm) / double(units), latency = k / double(plan.splits) * kEntryLatency;
  if (plan.tile != Plan::kEntries) {
    const Tile& tile = tiles_of(size)[plan.tile];
    const Index items =
        plan.splits * g.c.extent(0) * ceil_div(g.c.extent(1), tile.rows) * ceil_div(g.c.extent(2), tile.columns);
    const double stages = double(ceil_div(plan.share * size, Index{16} * tile.quads)) *
                          (single_halves && tile.threads > 0 ? kSingleHalves : 1);
    work = double(ceil_div(items, units)) * (stages * tile.cost.stage + tile.cost.tile);
    latency = double(ceil_div(items, units * tile.cost.resident)) * (stages + kFillStages) * tile.cost.latency;
  }
  const double partial_bytes = double(plan.splits * greater<Index>(size, 4)) * entries;
  const double join = plan.splits > 1 ? kLaunch + partial_bytes * kPartialByte / double(units) : 0;
  return join + std::cbrt(cube(work) + cube(latency) + cube(memory));
}

bool reads_single_halves(const ConstView& view) {
  const team::Walk walk = team::Source::of(view).walk;
  return size_of(view.type()) == 2 && (walk == team::Walk::along || walk == team::Walk::across);
}

struct Choice {
  Plan plan;
  bool transposed;  // whether the plan is for the transposed call
  double nanoseconds;
};

// Its partial sums take no more than `room` bytes.
Choice choose_plan(const Launch& launch, const GemmCall& g, Index room) {
  const Index size = size_of(g.a.type()), k = g.a.extent(2);
  const Index most_splits = greater<Index>(lesser(room, kMostPartialBytes) / (g.c.size() * greater<Index>(size, 4)), 1);
  const GemmCall forms[] = {g, transposed(g)};
  const bool single_halves = reads_single_halves(g.a) || reads_single_halves(forms[1].a);
  const int forced = dev("OPLAN", -1);  // DEV
  Choice best{{Plan::kEntries, 1, k}, false, INFINITY};
  const auto consider = [&](const Plan& plan, bool turned) {
    if (forced >= 0 && (forced % 10 != plan.tile + 1 || forced / 10 != turned)) return;  // DEV
    if (const double time = nanoseconds(launch, forms[turned], plan, single_halves); time < best.nanoseconds)
      best = {plan, turned, time};
  };
  for (Index splits = 1; splits == 1 || splits <= lesser(most_splits, k / 128); splits *= 2)
    consider({Plan::kEntries, splits, k}, false);
  if (!launch.has_teams() || k == 0 || !team::Source::holds(g.a) || !team::Source::holds(g.b)) return best;

  const bool fused = g.bias || g.addend || g.activation != Activation::identity;
  for (const Tile& tile : tiles_of(size)) {
    if (tile.widened && !launch.fast_f64) continue;
    for (const bool turned : {false, true}) {
      // Only a narrow tile can gain by writing c against its grain.
      if (turned && (tile.columns > kWaveTileColumns || g.c.extent(1) >= g.c.extent(2))) continue;
      const View& c = forms[turned].c;
      const Index tiles = c.extent(0) * ceil_div(c.extent(1), tile.rows) * ceil_div(c.extent(2), tile.columns);
      // The splits worth trying give each compute unit a whole number of tiles.
      for (const Index each : {0, 1, 2, 3, 4, 8, 16, 32}) {
        const Index splits = clamp_index(each * launch.compute_units / tiles, 1, most_splits);
        const Index share = round_up(ceil_div(k, splits), Index{16} * tile.quads / size);
        const Plan plan{int(&tile - tiles_of(size).data()), ceil_div(k, share), share};
        if ((each > 0 && splits == 1) || (tile.threads == 0 && fused && plan.splits == 1)) continue;
        if (share <= 1 << 30 && tiles <= INT32_MAX) consider(plan, turned);
      }
    }
  }
  return best;
}

}  // namespace
}  // namespace gemms

GemmCall transposed(const GemmCall& g) {
  const auto turn = [](const auto& view) { return view ? view.transpose(1, 2) : view; };
  return {g.alpha, turn(g.b), turn(g.a), g.beta, turn(g.c), turn(g.bias), turn(g.addend), g.activation};
}

double portable_nanoseconds(const GemmCall& g, int compute_units, bool fast_f64) {
  return gemms::choose_plan({true, 0, 32, compute_units, fast_f64}, g, gemms::kMostPartialBytes).nanoseconds;
}

void gemm_omp(const Launch& launch, const GemmCall& g, Pass& pass) {
  if (g.c.size() == 0) return;
  if (launch.has_host_loops()) return gemm_on_host(launch, g, pass);
  const auto [plan, turned, _] = gemms::choose_plan(launch, g, pass.room - pass.carver.bytes());
  if (dev("SAY", 0)) { char t[99]; std::snprintf(t, 99, "%d %d 1 %ld %.0f", plan.tile, int(turned), plan.splits, _); setenv("SAID", t, 1); }  // DEV
  const Index partial_bytes = plan.splits > 1 ? plan.splits * g.c.size() * greater<Index>(size_of(g.a.type()), 4) : 0;
  void* partial = pass.carver.take<std::byte>(partial_bytes, 1);
  if (pass.launches) gemms::run_plan(launch, turned ? transposed(g) : g, plan, partial_bytes > 0 ? partial : nullptr);
}

}  // namespace ferry
