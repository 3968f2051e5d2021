// Ordinary attention. A wave takes one head of one query and one split of its keys, a wave's width at a time: each lane
// scores one key, and then adds its own columns of all those keys' values to a running softmax.
#include <cmath>

#include "offload/omp/real.hpp"
#include "ops/attention/multi_head.hpp"

namespace ferry {
namespace {

constexpr int kValueColumns = 128;          // in one wave's registers; wider values take several waves
constexpr int kRecord = kValueColumns + 2;  // of a split: its sums, its largest score and its mass

Index rows_of(const MultiHeadCall& call) {
  return call.q.extent(0) * call.q.extent(1) * call.q.extent(2) * ceil_div(call.v.extent(3), kValueColumns);
}

Index splits_of(const Launch& launch, const MultiHeadCall& call) {
  const Index waves = lesser<Index>(2 * launch.waves_to_fill(), 8192) / greater<Index>(rows_of(call), 1);
  return clamp_index(lesser(waves, call.most_keys() / (launch.wave_width > 1 ? launch.wave_width : 256)), 1, 64);
}

template <class T>
FERRY_INLINE RealOf<T> head_dot(const T* q, const T* key, Index width, [[maybe_unused]] bool aligned) {
  if constexpr (sizeof(T) < 8 && wave::kWidth > 1) {
    if (aligned) {
      Floats products = {};
#pragma GCC unroll 4
      for (Index j = 0; j < width; j += 8) products += load(Wide{}, q + j) * load(Wide{}, key + j);
      return total(products);
    }
  }
  RealOf<T> sums[8] = {};
  Index j = 0;
#pragma GCC unroll 1
  for (; j + 8 <= width; j += 8) {
    FERRY_UNROLL for (int i = 0; i < 8; ++i) sums[i] += real_at(q + j, i) * real_at(key + j, i);
  }
#pragma GCC unroll 1
  for (; j < width; ++j) sums[0] += real_at(q, j) * real_at(key, j);
  return ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
}

// With more than one split, it writes a record for each.
template <class T>
void attend_heads(const Launch& launch, const MultiHeadCall& call, Index splits, RealOf<T>* records) {
  using Real = RealOf<T>;
  const Index queries = call.q.extent(1), heads = call.q.extent(2), width = call.q.extent(3), keys = call.k.extent(1);
  const Index group = heads / call.k.extent(2), values = call.v.extent(3), runs = ceil_div(values, kValueColumns);
  const Index q_batch = call.q.stride(0), q_token = call.q.stride(1), q_head = call.q.stride(2);
  const Index k_batch = call.k.stride(0), k_token = call.k.stride(1), k_head = call.k.stride(2);
  const Index v_batch = call.v.stride(0), v_token = call.v.stride(1), v_head = call.v.stride(2);
  const Index out_batch = call.out.stride(0), out_token = call.out.stride(1), out_head = call.out.stride(2);
  const auto *q = static_cast<const T*>(call.q.data()), *k = static_cast<const T*>(call.k.data());
  const auto* v = static_cast<const T*>(call.v.data());
  void* out = call.out.data();
  const auto scale = Real(call.scale), out_scale = Real(call.out_scale);
  const Index window = call.window;
  const float* sinks = call.sinks;
  const bool causal = call.causal, aligned = width % 8 == 0 && rows_aligned(call.q, call.k);
  FERRY_UNPACK_PAGING(call.paging);
  const Grid grid = launch.grid(rows_of(call) * splits);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk)                                                         \
    is_device_ptr(q, k, v, out, records, sinks, table, lengths, starts) FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    constexpr int kOwn = kValueColumns / wave::kWidth;
    const int lane = wave::lane(id);
    const Index item = wave::item(id) / splits, row = item / runs, token = row / heads, batch = token / queries;
    const Index column = (item - row * runs) * kValueColumns + lane, head = row - token * heads;
    const Index query = token - batch * queries, key_head = head / group;
    const Keys paged = table ? FERRY_REPACK_PAGING.keys(query) : Keys{};
    const Index seen = table ? paged.count : causal ? greater<Index>(query + 1 + keys - queries, 0) : keys;
    const Index hidden = greater<Index>(seen - window, 0), split = wave::item(id) - item * splits;
    const Index share = round_up(ceil_div(seen - hidden, splits), wave::kWidth), begin = hidden + split * share;
    const Index end = lesser(begin + share, seen);
    const int own = int(lesser<Index>(ceil_div(greater<Index>(values - column, 0), wave::kWidth), kOwn));
    const int used = wave::kWidth == 1 ? own : kOwn;  // a GPU needs a constant, and the host a short loop

    Real largest = -Real(kInfinity), mass = 0, sums[kOwn] = {};
    if (sinks && split == 0) largest = sinks[head], mass = lane == 0;
    for (Index first = begin; first < end; first += wave::kWidth) {
      const Index slot = first + lane >= end ? -1 : table ? paged.slot(first + lane) : first + lane;
      const Real score =
          slot < 0 ? -Real(kInfinity)
                   : scale * head_dot(q + (batch * q_batch + query * q_token + head * q_head),
                                      k + (batch * k_batch + slot * k_token + key_head * k_head), width, aligned);
      if (const Real peak = wave::max(score == score ? score : largest, lane); peak > largest) {
        const Real shrink = std::exp(largest - peak);
        largest = peak, mass *= shrink;
        for (int i = 0; i < used; ++i) sums[i] *= shrink;
      }
      const Real weight = score == -Real(kInfinity) ? 0 : std::exp(score - largest);
      mass += weight;
      // A missing key is added with the weight 0 as one that is there, so that no condition parts the loads.
      const Index stand_in = wave::max(slot, lane);
      if (stand_in < 0) continue;
      const Index place = batch * v_batch + (slot < 0 ? stand_in : slot) * v_token + key_head * v_head;
#pragma GCC unroll 4
      for (int owner = 0; owner < wave::kWidth; ++owner) {
        const T* from = v + wave::shuffle(place, owner);
        const Real term = wave::shuffle(weight, owner);
        for (int i = 0; i < used; ++i)
          sums[i] +=
              term * real_at(from, wave::kWidth == 1 ? column + i : lesser(column + i * wave::kWidth, values - 1));
      }
    }
    mass = wave::sum(mass, lane);
    for (int i = 0; i < used; ++i) sums[i] *= out_scale;
    if (splits > 1) {
      Real* record = records + wave::item(id) * kRecord;
      for (int i = 0; i < used; ++i) record[lane + i * wave::kWidth] = sums[i];
      if (lane == 0) record[kValueColumns] = largest, record[kValueColumns + 1] = mass;
      continue;
    }
    const Index start = batch * out_batch + query * out_token + head * out_head + column;
    for (int i = 0; i < used; ++i)
      if (i < own) write_real(type_of<T>(), out, start + i * wave::kWidth, mass == 0 ? 0 : sums[i] / mass);
  }
}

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

void multi_head_omp(const Launch& whole, const MultiHeadCall& call, Pass& pass) {
  const Launch launch =
      alone_if_short(whole, lesser<Index>(call.q.size(), 1 << 30) * lesser<Index>(call.most_keys(), 1 << 30));
  const Index splits = splits_of(launch, call);
  with_stored_type(call.q.type(), [&]<class T>(T) {
    auto* records = pass.carver.take<RealOf<T>>(splits > 1 ? rows_of(call) * splits * kRecord : 0, 1);
    if (!pass.launches || call.out.size() == 0) return;
    attend_heads<T>(launch, call, splits, records);
    if (splits > 1) join_splits(alone_if_short(launch, 8 * splits * call.out.size()), call.out, splits, records);
  });
}

}  // namespace ferry
