// Reductions over any dimensions. Neighbouring lanes, or a host thread's run, follow x's shortest stride: along the
// terms of one result, or across neighbouring results. Few long reductions are cut into parts, which a second launch
// joins in order.
#include <cmath>

#include "ops/common/elements.hpp"
#include "ops/common/nest.hpp"
#include "ops/reduce/kernels.hpp"

namespace ferry {
namespace {

// Each kind of reduction has up to two sums, of terms from which it may first take a shift.
template <class Number>
struct Folding {
  using Real = Number;
  using Wrapping = std::conditional_t<std::is_integral_v<Real>, std::uint64_t, Real>;
  static constexpr int kSums = 1;
  static constexpr bool kShifts = false;

  FERRY_INLINE Real none() const {
    constexpr Real kMost =
        std::is_integral_v<Real> ? std::numeric_limits<Real>::max() : std::numeric_limits<Real>::infinity();
    return kind == Reduction::max ? -kMost - 1 : kind == Reduction::min ? kMost : Real(kind == Reduction::product);
  }
  FERRY_INLINE Real term(int, Real v) const {
    if (kind == Reduction::sum_of_squares) return Real(Wrapping(v) * Wrapping(v));
    return kind == Reduction::max_abs && v < 0 ? Real(0 - Wrapping(v)) : v;
  }
  FERRY_INLINE Real join(Real a, Real b) const {
    if (kind <= Reduction::sum_of_squares || kind == Reduction::mean) return Real(Wrapping(a) + Wrapping(b));
    if (kind == Reduction::product) return Real(Wrapping(a) * Wrapping(b));
    return (kind == Reduction::min ? b < a : b > a) || b != b ? b : a;  // NOLINT(misc-redundant-expression)
  }
  FERRY_INLINE void finish(Index at, Real, Real sum, Real, Index terms) const {
    if (kind == Reduction::mean) sum /= Real(std::is_integral_v<Real> ? greater<Index>(terms, 1) : terms);
    if (std::is_integral_v<Real> && out.type == Type::i32 && terms == 0)
      sum = greater<Real>(INT32_MIN, lesser<Real>(sum, INT32_MAX));
    out.write(at, 0, 1, &sum);
  }

  Elements out;
  Reduction kind;
};

// The shift is the first term, so that the squares do not cancel.
struct ShiftedMoments {
  using Real = double;
  static constexpr int kSums = 2;
  static constexpr bool kShifts = true;

  static FERRY_INLINE Real none() { return 0; }
  static FERRY_INLINE Real term(int which, Real v) { return which == 0 ? v : v * v; }
  static FERRY_INLINE Real join(Real a, Real b) { return a + b; }
  FERRY_INLINE void finish(Index at, Real shift, Real sum, Real squares, Index terms) const {
    const Real rest = sum / Real(terms), centre = shift + rest, variance = squares / Real(terms) - rest * rest;
    const Real inverse = 1 / std::sqrt((variance < 0 ? 0 : variance) + eps);
    mean.write(at, 0, 1, &centre), scale.write(at, 0, 1, &inverse);
  }

  Elements mean, scale;
  double eps;
};

template <class Kind>
struct ReduceKernel {
  using Real = typename Kind::Real;
  static constexpr int kSums = Kind::kSums;

  FERRY_INLINE void run(Index id) const {
    const int lane = by_waves ? wave::lane(id) : 0, lanes = by_waves ? wave::kWidth : 1;
    const Index number = by_waves ? wave::item(id) : id, part = number / items, item = number - part * items;
    Index at[2];
    const int results = kept.find(item, at), held = along ? int(lesser(folded.run, folded.extents[0])) : results;
    Real shifts[kThreadRun], sums[kSums][kThreadRun], values[kThreadRun];
    for (int i = 0; i < greater(held, 1) && i < kThreadRun; ++i) {
      shifts[i] = Kind::kShifts && terms > 0 ? x.template get<Real>(at[0] + (along ? 0 : i * kept.strides[0][0])) : 0;
      FERRY_UNROLL for (int s = 0; s < kSums; ++s) sums[s][i] = kind.none();
    }
    const Index end = joins ? parts : lesser((part + 1) * share, steps);
#pragma GCC unroll 1
    for (Index step = part * share + lane; step < end; step += lanes) {
      if (joins) {
        FERRY_UNROLL for (int s = 0; s < kSums; ++s) {
          for (int i = 0; i < results; ++i) sums[s][i] = kind.join(sums[s][i], partial[place(step, item, s) + i]);
        }
        continue;
      }
      Index more[1];
      const int length = folded.find(step, more), count = along ? length : results;
      x.read(at[0] + more[0], along ? folded.strides[0][0] : kept.strides[0][0], count, values);
      FERRY_UNROLL for (int s = 0; s < kSums; ++s) {
        for (int i = 0; i < count; ++i) sums[s][i] = kind.join(sums[s][i], kind.term(s, values[i] - shifts[i]));
      }
    }
    FERRY_UNROLL for (int s = 0; s < kSums; ++s) {
      for (int i = 1; along && i < held && i < kThreadRun; ++i) sums[s][0] = kind.join(sums[s][0], sums[s][i]);
      for (int step = lanes / 2; step > 0; step /= 2)
        sums[s][0] = kind.join(sums[s][0], wave::shuffle(sums[s][0], lane ^ step));
    }
    for (int i = 0; i < results && lane == 0; ++i) {
      if (parts > 1 && !joins) {
        FERRY_UNROLL for (int s = 0; s < kSums; ++s) partial[place(part, item, s) + i] = sums[s][i];
      } else {
        kind.finish(at[1] + i * kept.strides[1][0], shifts[i], sums[0][i], sums[kSums - 1][i], terms);
      }
    }
  }
  FERRY_INLINE Index place(Index part, Index item, int sum) const {
    return ((part * items + item) * kSums + sum) * kept.run;
  }

  Kind kind;
  Elements x;
  Nest<2> kept;
  Nest<1> folded;
  Index terms, items, steps, parts, share;
  Real* partial;
  bool along, by_waves, joins;
};

template <class Kind>
void reduce_as(const Launch& launch, const Kind& kind, const ConstView& x, const View& out, Pass& pass) {
  if (out.size() == 0) return;
  Shape folded = x.extents();
  for (int d = 0; d < x.rank(); ++d) folded[d] = out.extent(d) == 1 ? x.extent(d) : 1;
  ReduceKernel<Kind> k{kind, Elements::of(x), Nest<2>::of(out.extents(), {x.strides(), out.strides()}),
                       Nest<1>::of(folded, {x.strides()})};
  k.terms = k.folded.items();
  k.along = k.kept.rank == 0 || (k.folded.extents[0] >= 16 && k.folded.strides[0][0] < k.kept.strides[0][0]);
  k.along ? k.folded.cut(thread_run(launch)) : k.kept.cut(thread_run(launch));
  k.by_waves = k.along, k.items = k.kept.items(), k.steps = k.folded.items();
  const Index lanes = k.by_waves ? launch.wave_width : 1,
              threads = lesser<Index>(launch.waves_to_fill() * launch.wave_width, 1 << 16);
  k.parts = greater<Index>(lesser(threads / (k.items * lanes), k.steps / (64 * lanes)), 1),
  k.share = ceil_div(k.steps, k.parts);
  k.partial = pass.carver.take<typename Kind::Real>(k.parts > 1 ? k.parts * k.items * k.kept.run * Kind::kSums : 0);
  if (!pass.launches) return;
  launch_threads(launch, k.parts * k.items * lanes, 2.0 * double(x.size()), k);
  k.joins = true, k.by_waves = launch.has_teams();
  if (k.parts > 1) launch_threads(launch, k.items * launch.wave_width, 0, k);
}

}  // namespace

void reduce_over_omp(const Launch& launch, Reduction reduction, const ConstView& x, const View& out, Pass& pass) {
  is_integral(x.type()) ? reduce_as(launch, Folding<Index>{Elements::of(out), reduction}, x, out, pass)
                        : reduce_as(launch, Folding<double>{Elements::of(out), reduction}, x, out, pass);
}

void moments_omp(const Launch& launch, const ConstView& x, double eps, const View& mean, const View& scale,
                 Pass& pass) {
  reduce_as(launch, ShiftedMoments{Elements::of(mean), Elements::of(scale), eps}, x, mean, pass);
}

}  // namespace ferry
