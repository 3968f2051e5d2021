// Ordinary attention as its portable kernels take it, and one row of it by one wave.
#pragma once

#include <cmath>

#include "offload/omp/real.hpp"
#include "ops/attention/multi_head.hpp"

namespace ferry::heads {

constexpr int kValueColumns = 128;          // in one wave's registers; wider values take several runs
constexpr int kRecord = kValueColumns + 2;  // of a split: its sums, its largest score and its mass

template <class T>
struct Array {
  static Array of(const ConstView& view) {
    return {static_cast<T*>(const_cast<void*>(view.data())), view.stride(0), view.stride(1), view.stride(2)};
  }
  FERRY_INLINE T* at(Index b, Index t, Index h) const { return data + (b * batch + t * token + h * head); }

  T* data;
  Index batch, token, head;
};

/// Keys, from `begin` up to `end`.
struct Range {
  Index begin, end;
};

/// A run of the columns of one head of one query, over one split of its keys.
struct Row {
  Index batch, query, head, run, split;
};

/// With more than one split, each row writes a record in place of its result.
template <class T>
struct Arguments {
  using Real = RealOf<T>;

  static Arguments of(const MultiHeadCall& call, Index splits, Real* records) {
    const Index heads = call.q.extent(2), width = call.q.extent(3), values = call.v.extent(3);
    return {Array<const T>::of(call.q),
            Array<const T>::of(call.k),
            Array<const T>::of(call.v),
            Array<T>::of(call.out),
            call.q.extent(1),
            call.k.extent(1),
            heads,
            heads / call.k.extent(2),
            width,
            values,
            ceil_div(values, kValueColumns),
            splits,
            call.window,
            call.paging,
            call.sinks,
            records,
            Real(call.scale),
            Real(call.out_scale),
            call.causal,
            width % 8 == 0 && rows_aligned(call.q, call.k)};
  }

  /// What a query sees. With a page table, `paged` are its keys.
  FERRY_INLINE Range seen(Index query, const Keys& paged) const {
    const Index end = paging.table ? paged.count : causal ? greater<Index>(query + 1 + keys - queries, 0) : keys;
    return {greater<Index>(end - window, 0), end};
  }
  /// A split's part of a range, in whole `step`s.
  FERRY_INLINE Range share(Range all, Index split, Index step) const {
    if (splits == 1) return all;
    const Index length = round_up(ceil_div(all.end - all.begin, splits), step), begin = all.begin + split * length;
    return {begin, lesser(begin + length, all.end)};
  }
  FERRY_INLINE Real* record(const Row& row) const {
    return records +
           ((((row.batch * queries + row.query) * heads + row.head) * runs + row.run) * splits + row.split) * kRecord;
  }
  FERRY_INLINE T* result(const Row& row) const {
    return out.at(row.batch, row.query, row.head) + row.run * kValueColumns;
  }

  Array<const T> q, k, v;
  Array<T> out;
  Index queries, keys, heads, group, width, values, runs, splits, window;
  Paging paging;
  const float* sinks;
  Real* records;
  Real scale, out_scale;
  bool causal, aligned;
};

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

/// A wave's width of keys at a time: each lane scores one key, and then adds its own columns of all those keys' values
/// to a running softmax. It reads no key outside `range`.
template <class T>
FERRY_INLINE void attend_row(const Arguments<T>& a, const Row& row, const Keys& paged, Range range, int lane) {
  using Real = RealOf<T>;
  constexpr int kOwn = kValueColumns / wave::kWidth;
  const Index column = row.run * kValueColumns + lane, key_head = row.head / a.group;
  const int own = int(lesser<Index>(ceil_div(greater<Index>(a.values - column, 0), wave::kWidth), kOwn));
  const int used = wave::kWidth == 1 ? own : kOwn;  // a GPU needs a constant, and the host a short loop

  Real largest = -Real(kInfinity), mass = 0, sums[kOwn] = {};
  if (a.sinks && row.split == 0) largest = a.sinks[row.head], mass = lane == 0;
  for (Index first = range.begin; first < range.end; first += wave::kWidth) {
    const Index slot = first + lane >= range.end ? -1 : a.paging.table ? paged.slot(first + lane) : first + lane;
    const Real score = slot < 0 ? -Real(kInfinity)
                                : a.scale * head_dot(a.q.at(row.batch, row.query, row.head),
                                                     a.k.at(row.batch, slot, key_head), a.width, a.aligned);
    // NOLINTNEXTLINE(misc-redundant-expression): false for a NaN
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
    const Index place = a.v.at(row.batch, slot < 0 ? stand_in : slot, key_head) - a.v.data;
#pragma GCC unroll 4
    for (int owner = 0; owner < wave::kWidth; ++owner) {
      const T* from = a.v.data + wave::shuffle(place, owner);
      const Real term = wave::shuffle(weight, owner);
      for (int i = 0; i < used; ++i)
        sums[i] +=
            term * real_at(from, wave::kWidth == 1 ? column + i : lesser(column + i * wave::kWidth, a.values - 1));
    }
  }
  mass = wave::sum(mass, lane);
  for (int i = 0; i < used; ++i) sums[i] *= a.out_scale;
  if (a.splits > 1) {
    Real* record = a.record(row);
    for (int i = 0; i < used; ++i) record[lane + i * wave::kWidth] = sums[i];
    if (lane == 0) record[kValueColumns] = largest, record[kValueColumns + 1] = mass;
    return;
  }
  for (int i = 0; i < used; ++i)
    if (i < own) write_real(type_of<T>(), a.result(row), lane + i * wave::kWidth, mass == 0 ? 0 : sums[i] / mass);
}

/// How many teams flash attention has without splits; or 0 if it does not take these arguments.
Index flash_teams(const Launch& launch, const MultiHeadCall& call);
void flash(const Launch& launch, const MultiHeadCall& call, Index splits, void* records);

}  // namespace ferry::heads
