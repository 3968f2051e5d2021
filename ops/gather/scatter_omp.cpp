// A scatter with no atomics: the indices are sorted, and each element of the result then finds its own terms.
#include "ops/common/elements.hpp"
#include "ops/common/nest.hpp"
#include "ops/common/shapes.hpp"
#include "ops/gather/kernels.hpp"

namespace ferry {
namespace {

// How many of some sorted keys are less than one.
FERRY_INLINE Index keys_below(const Index* keys, Index count, Index key) {
  Index low = 0;
  while (count > 0) {
    const Index half = count / 2;
    const bool less = keys[low + half] < key;
    low += less ? half + 1 : 0, count = less ? count - half - 1 : half;
  }
  return low;
}

// A pass of a merge sort. No two keys are equal, so a key's new place is the number of lesser ones in the runs that
// are merged. The first pass makes the keys, and merges runs of one.
struct MergeKernel {
  static constexpr Index kWays = 16;

  FERRY_INLINE Index key_at(Index start, Index j) const {
    return place_of(indices.index(start + j * step), extent) << 32 | j;
  }

  FERRY_INLINE void run(Index item) const {
    const Index line = item / length, j = item - line * length, first = j - j % (sorted * kWays);
    const Index end = lesser(first + sorted * kWays, length);
    Index start[1], place = first;
    lines.find(line, start);
    const Index key = sorted == 1 ? key_at(start[0], j) : from[item];
#pragma GCC unroll 1
    for (Index other = first; other < end; other += sorted)
      place += sorted == 1 ? key_at(start[0], other) < key
                           : keys_below(from + line * length + other, lesser(sorted, end - other), key);
    to[line * length + place] = key;
    if (fault && key >> 32 == extent) *fault = 1;
  }

  Nest<1> lines;
  Elements indices;
  Index step, extent, length, sorted;
  const Index* from;
  Index* to;
  std::int32_t* fault;
};

template <class Real>
struct ScatterKernel {
  using Wrapping = std::conditional_t<std::is_integral_v<Real>, std::uint64_t, Real>;

  FERRY_INLINE void run(Index item) const {
    Index at[4];
    const int count = nest.find(item, at);
    const Index *keys = order + (at[3] >> 32) * length, place = at[3] & UINT32_MAX;
    Real sums[kThreadRun], terms[kThreadRun];
    before.read(at[1], nest.strides[1][0], count, sums);
    for (Index k = keys_below(keys, length, place << 32); k < length && keys[k] >> 32 == place; ++k) {
      x.read(at[2] + (keys[k] & UINT32_MAX) * step, nest.strides[2][0], count, terms);
      for (int i = 0; i < count; ++i) sums[i] = join(sums[i], terms[i]);
    }
    out.write(at[0], nest.strides[0][0], count, sums);
  }

  FERRY_INLINE Real join(Real a, Real b) const {
    if (joining == Joining::add) return Real(Wrapping(a) + Wrapping(b));
    if (joining == Joining::multiply) return Real(Wrapping(a) * Wrapping(b));
    // NOLINTNEXTLINE(misc-redundant-expression)
    return joining == Joining::replace || b != b || (joining == Joining::maximum ? b > a : b < a) ? b : a;
  }

  Nest<4> nest;  // of out, before and x; and of the line of `order` times 2^32, plus the place along the axis
  Elements before, x, out;
  const Index* order;
  Index length, step;
  Joining joining;
};

}  // namespace

void sort_omp(const Launch& launch, const SortCall& s) {
  if (s.indices.size() == 0) return;
  if (launch.has_host_loops()) return sort_on_host(launch, s);
  const int last = s.indices.rank() - 1;
  // The strides of `order` only keep the lines in their order.
  const auto both = Nest<2>::of(part_of(s.indices.extents(), 0, last), {s.order.strides(), s.indices.strides()});
  MergeKernel k{{both.rank, both.run, both.runs},
                Elements::of(s.indices),
                s.indices.stride(last),
                s.extent,
                s.indices.extent(last)};
  std::ranges::copy(both.extents, k.lines.extents), std::ranges::copy(both.strides[1], k.lines.strides[0]);
  Index *arrays[] = {static_cast<Index*>(s.order.data()), static_cast<Index*>(s.spare.data())}, passes = 1;
  for (Index sorted = k.kWays; sorted < k.length; sorted *= k.kWays) ++passes;
  k.fault = s.fault;
  for (k.sorted = 1; passes-- > 0; k.sorted *= k.kWays) {
    k.to = arrays[passes % 2], k.from = arrays[1 - passes % 2];
    launch_threads(launch, s.indices.size(), 0, k);
  }
}

void scatter_omp(const Launch& launch, const ScatterCall& s) {
  const int last = s.out.rank() - 1;
  Shape places = repeated(last + 1, 1);
  for (int d = 0; d < last; ++d) places[d] = s.out.extent(d) > 1 ? s.order.stride(d) / s.x.extent(last) << 32 : 0;
  auto nest =
      Nest<4>::of(s.out.extents(), {s.out.strides(), s.before.strides(), spliced(s.x.strides(), last, 1, {0}), places});
  if (nest.strides[3][0] == 0) nest.cut(thread_run(launch));
  const auto run = [&]<class Real>(Real) {
    launch_threads(
        launch, nest.items(), double(s.x.size() + s.out.size()),
        ScatterKernel<Real>{nest, Elements::of(s.before), Elements::of(s.x), Elements::of(s.out),
                            static_cast<const Index*>(s.order.data()), s.x.extent(last), s.x.stride(last), s.joining});
  };
  is_integral(s.x.type()) ? run(Index{}) : run(double{});
}

}  // namespace ferry
