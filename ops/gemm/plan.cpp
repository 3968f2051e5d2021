// The portable kernels' plans, and a model of their times.
#include <bit>

#include "offload/omp/source.hpp"
#include "ops/gemm/cost.hpp"
#include "ops/gemm/schedule.hpp"
#include "ops/gemm/tiles.hpp"

namespace ferry {
namespace gemms {
namespace {

class Model {
 public:
  using Plan = gemms::Plan;

  // Partial sums take no more than `room` bytes.
  Model(const Launch& launch, Index room) : launch_(launch), room_(lesser(room, kMostPartialBytes)) {
    if (!launch.has_teams()) launch_.compute_units = 16;  // so that no bit follows the host's thread count
  }
  std::array<Index, 4> key() const { return {launch_.compute_units, launch_.wave_width, launch_.fast_f64, room_}; }

  template <class Visit>
  void for_each_plan(const GemmCall& g, Visit visit) const {
    const Index size = size_of(g.a.type()), k = g.a.extent(2), most = most_splits(g, room_);
    for (Index splits = 1; splits == 1 || splits <= lesser(most, k / 128); splits *= 2)
      visit(Plan{Plan::kEntries, splits, k}, false, Round{});
    if (!launch_.has_teams() || k == 0 || !team::Source::holds(g.a) || !team::Source::holds(g.b)) return;

    if (!g.is_fused() && pack_size(g) > 0) visit(Plan{Plan::kPacks, 1, k}, false, Round{});
    if (bundle_size(g) > 0)
      for (const bool turned : {false, true}) visit(Plan{Plan::kBundles, 1, k}, turned, Round{});
    for (const Tile& tile : tiles_of(size)) {
      if (tile.widened && !launch_.fast_f64) continue;
      for (const bool turned : {false, true}) {
        // Only a narrow tile can gain by writing c against its grain.
        if (turned && (tile.columns > 2 * kWaveTileColumns || g.c.extent(1) >= g.c.extent(2))) continue;
        const Index tiles = g.c.extent(0) * ceil_div(g.c.extent(1 + turned), tile.rows) *
                            ceil_div(g.c.extent(2 - turned), tile.columns);
        const Round round{Index{launch_.compute_units} * tile.cost.resident, tile.rows, tile.columns};
        // The splits worth trying give each compute unit a whole number of tiles.
        for (const Index each : {0, 1, 2, 3, 4, 6, 8, 16, 32}) {
          const Index splits = clamp_index(each * launch_.compute_units / tiles, 1, most);
          const Index share = round_up(ceil_div(k, splits), Index{16} * tile.quads / size);
          const Plan plan{int(&tile - tiles_of(size).data()), ceil_div(k, share), share};
          if ((each > 0 && splits == 1) || (tile.threads == 0 && g.is_fused() && plan.splits == 1)) continue;
          if (share <= 1 << 30 && tiles <= INT32_MAX) visit(plan, turned, round);
        }
      }
    }
  }

  double nanoseconds(const GemmCall& g, const Plan& plan) const {
    const Times times = plan.tile == Plan::kBundles   ? in_bundles(g)
                        : plan.tile == Plan::kPacks   ? in_packs(g)
                        : plan.tile == Plan::kEntries ? in_entries(g, plan)
                                                      : in_tiles(g, plan);
    const double join =
        plan.splits > 1 ? kJoin + double(partial_bytes(g, plan.splits)) * kPartialByte / launch_.compute_units : 0;
    return join + overlapped(times.work, times.latency, memory_nanoseconds(g, launch_.compute_units));
  }

 private:
  struct Times {
    double work, latency;
  };

  static const TypeCost& cost_of(Type type) { return kTypeCosts[type == Type::f64 ? 0 : type == Type::f32 ? 1 : 2]; }

  Times in_packs(const GemmCall& g) const {
    const TypeCost& cost = cost_of(g.a.type());
    const double sums = double(g.c.extent(0) * round_up(g.c.extent(1), 8) * g.c.extent(2)), k = double(g.a.extent(2));
    const double work = double(g.a.size() + g.b.size()) * cost.copy + sums * (cost.sum + k * cost.term);
    return {work / double(lesser<Index>(launch_.compute_units, g.c.extent(0))), 0};
  }

  // A wave leaves out the lower half of its tile where that is empty.
  Times in_bundles(const GemmCall& g) const {
    const Index m = g.c.extent(1), strips = ceil_div(g.c.extent(2), kWaveTileColumns);
    const auto tiles = double(strips * ceil_div(m, kWaveTileRows)), halves = double(strips * ceil_div(m, 16));
    const double work = (tiles + halves) * double(ceil_div(g.a.extent(2), 16)) * kBundleStep + halves * kBundleEnding;
    return {work * double(ceil_div(g.c.extent(0), launch_.compute_units)) +
                double(g.a.bytes() + g.b.bytes() + g.c.bytes()) * kBundleByte / launch_.compute_units,
            0};
  }

  Times in_entries(const GemmCall& g, const Plan& plan) const {
    constexpr double kLine = 0.45;  // for each 128 bytes that a wave's load touches
    const Index k = g.a.extent(2), n = g.c.extent(2), span = Index{1} << span_bits(launch_, g, plan.splits);
    const Index sharers = plan.splits * span, abreast = launch_.wave_width / span;
    const auto touched = [&](const Lines& lines, Index rows) {
      return double(lines.turned ? span : rows) * lesser(1.0, double(lines.bytes) / 128);
    };
    const double lines =
        touched(Lines{g.a}, greater<Index>(abreast / n, 1)) + touched(Lines{g.b.transpose(1, 2)}, lesser(abreast, n));
    const double term = greater(kEntryTerm, launch_.has_teams() ? lines * kLine / launch_.wave_width : 0);
    return {double(g.c.size()) * (double(sharers) * kEntryLane + double(k) * term) / launch_.compute_units,
            double(k) / double(sharers) * kEntryLatency};
  }

  Times in_tiles(const GemmCall& g, const Plan& plan) const {
    const Index size = size_of(g.a.type()), m = g.c.extent(1), n = g.c.extent(2);
    const Tile& tile = tiles_of(size)[plan.tile];
    const Index depth = Index{16} * tile.quads / size;
    const Index items = plan.splits * g.c.extent(0) * ceil_div(m, tile.rows) * ceil_div(n, tile.columns);
    double stage = tile.cost.stage, latency = tile.cost.latency;
    for (const auto& [lines, rows] : {std::pair{Lines{g.a}, tile.rows}, {Lines{g.b.transpose(1, 2)}, tile.columns}}) {
      if (tile.threads == 0) {
        const auto inside = double(lesser<Index>(rows, lines.rows));
        const double sectors = lines.turned ? double(depth) * lesser(1.0, inside * double(size) / 32) : inside;
        stage += sectors * lesser(1.0, double(lines.bytes) / 32) * cost_of(g.a.type()).sector;
        if (!lines.turned) stage += inside * lesser(1.0, double(lines.bytes) / 128) * cost_of(g.a.type()).line;
      } else if (size == 2 && (lines.alignment | lines.bytes) % (lines.turned ? 4 : 16) != 0) {
        stage += double(rows * depth) * kSingleHalf, latency += double(rows * depth) * kSingleHalfLatency;
      }
    }
    const auto stages = double(ceil_div(plan.share, depth));
    const bool crosses = plan.splits == 1 && g.c.stride(1) < g.c.stride(2);
    const double ending = tile.cost.tile + double(lesser<Index>(m, tile.rows) * lesser<Index>(n, tile.columns)) *
                                               (crosses ? tile.cost.crossed : tile.cost.entry);
    return {
        double(ceil_div(items, launch_.compute_units)) * (stages * stage + ending),
        double(ceil_div(items, Index{launch_.compute_units} * tile.cost.resident)) * (stages + kFillStages) * latency};
  }

  Launch launch_;
  Index room_;
};

}  // namespace

// With a vector, the lanes of a wave must read the matrix's neighbours: along k if that is its grain, and else across.
int span_bits(const Launch& launch, const GemmCall& g, Index splits) {
  const Index terms = g.a.extent(2) / splits;
  const int busy = span_bits(launch, splits * g.c.size(), terms);
  if (launch.wave_width == 1 || lesser(g.c.extent(1), g.c.extent(2)) > 1) return busy;
  const Lines matrix{g.c.extent(2) > 1 ? g.b.transpose(1, 2) : g.a};
  const auto bits = [](Index lanes) { return int(std::bit_width(std::uint64_t(greater<Index>(lanes, 1)))) - 1; };
  const Index sector = 32 / size_of(g.a.type());
  if (matrix.turned) return lesser(busy, bits(launch.wave_width / lesser(matrix.rows, sector)));
  return greater(busy, bits(lesser(sector, terms / 16)));
}

}  // namespace gemms

GemmCall transposed(const GemmCall& g) {
  const auto turn = [](const auto& view) { return view ? view.transpose(1, 2) : view; };
  return {g.alpha, turn(g.b), turn(g.a), g.beta, turn(g.c), turn(g.bias), turn(g.addend), g.activation};
}

double portable_nanoseconds(const GemmCall& g, int compute_units, bool fast_f64, Index room) {
  return gemms::Schedule<gemms::Model>::of({{true, 0, 32, compute_units, fast_f64}, room}, g).nanoseconds();
}

void gemm_omp(const Launch& launch, const GemmCall& g, Pass& pass) {
  using namespace gemms;
  if (g.c.size() == 0) return;
  if (launch.has_host_loops()) return gemm_on_host(launch, g, pass);
  const auto schedule = Schedule<Model>::of({launch, pass.room - pass.carver.bytes()}, g);
  schedule.for_each_part(g, [&](const GemmCall& part, const Plan& plan) {
    void* partial = pass.carver.take<std::byte>(partial_bytes(part, plan.splits), 1);
    if (pass.launches) run_plan(launch, part, plan, plan.splits > 1 ? partial : nullptr);
  });
}

}  // namespace ferry
