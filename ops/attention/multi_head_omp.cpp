// Ordinary attention: by flash attention where that serves, and otherwise with a wave for each row.
#include "offload/omp/team.hpp"
#include "ops/attention/head_rows.hpp"
#include "ops/attention/host.hpp"

namespace ferry {
namespace heads {
namespace {

constexpr Index kMostRecords = 8192;

template <class T>
struct RowKernel {
  using Arguments = heads::Arguments<T>;

  static FERRY_INLINE void run(const Arguments& a, Index id) {
    const Index item = wave::item(id) / a.splits, line = item / a.runs, token = line / a.heads,
                batch = token / a.queries;
    const Row row{batch, token - batch * a.queries, line - token * a.heads, item - line * a.runs,
                  wave::item(id) - item * a.splits};
    const Keys paged = a.paging.table ? a.paging.keys(row.query) : Keys{};
    attend_row(a, row, paged, a.share(a.seen(row.query, paged), row.split, wave::kWidth), wave::lane(id));
  }
};

// A lane takes one column of one head.
template <class Real>
void join_splits(const Launch& launch, const View& out_view, Index splits, const Real* records) {
  const Index queries = out_view.extent(1), heads = out_view.extent(2), values = out_view.extent(3);
  const Index out_batch = out_view.stride(0), out_token = out_view.stride(1), out_head = out_view.stride(2);
  const Index count = out_view.size(), runs = ceil_div(values, kValueColumns);
  const Type type = out_view.type();
  void* out = out_view.data();
  const Grid grid = launch.grid(ceil_div(count, launch.wave_width));
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(records, out)
  for (Index id = 0; id < count; ++id) {
    const Index row = id / values, column = id - row * values, token = row / heads, batch = token / queries;
    const Real* first = records + (row * runs + column / kValueColumns) * splits * kRecord;
    Real largest = -Real(kInfinity), mass = 0, sum = 0;
#pragma GCC unroll 8
    for (Index s = 0; s < splits; ++s) largest = greater(largest, first[s * kRecord + kValueColumns]);
#pragma GCC unroll 4
    for (Index s = 0; s < splits; ++s) {
      const Real* record = first + s * kRecord;
      const Real weight = std::exp(record[kValueColumns] - (largest == -Real(kInfinity) ? 0 : largest));
      mass += weight * record[kValueColumns + 1], sum += weight * record[column % kValueColumns];
    }
    write_real(type, out,
               batch * out_batch + (token - batch * queries) * out_token + (row - token * heads) * out_head + column,
               mass == 0 ? 0 : sum / mass);
  }
}

}  // namespace
}  // namespace heads

void multi_head_omp(const Launch& whole, const MultiHeadCall& call, Pass& pass) {
  using namespace heads;
  if (call.out.size() == 0 || attend_on_host(whole, {call}, pass)) return;
  const Launch launch =
      alone_if_short(whole, lesser<Index>(call.q.size(), 1 << 30) * lesser<Index>(call.most_keys(), 1 << 30));
  const Index rows = call.q.extent(0) * call.q.extent(1) * call.q.extent(2) * ceil_div(call.v.extent(3), kValueColumns);
  // Splits fill the device. For a team, one must save more than the launch that joins them costs.
  const Index teams = flash_teams(launch, call);
  const Index wanted =
      teams > 0 ? (call.most_keys() > 512 ? 3 * launch.compute_units / teams : 1) : 2 * launch.waves_to_fill() / rows;
  const Index fewest_keys = teams > 0 ? 128 : launch.wave_width > 1 ? launch.wave_width : 256;
  const Index splits = clamp_index(lesser(lesser(wanted, kMostRecords / rows), call.most_keys() / fewest_keys), 1, 64);
  with_stored_type(call.q.type(), [&]<class T>(T) {
    auto* records = pass.carver.take<RealOf<T>>(splits > 1 ? rows * splits * kRecord : 0, 1);
    if (!pass.launches) return;
    if (teams > 0) {
      flash(launch, call, splits, records);
    } else {
      team::launch_waves<RowKernel<T>>(launch, rows * splits, Arguments<T>::of(call, splits, records));
    }
    if (splits > 1) join_splits(alone_if_short(launch, 8 * splits * call.out.size()), call.out, splits, records);
  });
}

}  // namespace ferry
