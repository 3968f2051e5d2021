// `gemm` on the host. A thread takes a block of c, and packs b on its stack. Strips of a are read where they lie, if
// their rows are runs of the right type. A small c with a long k is made of dot products instead.
#include <cstring>

#include "ops/gemm/kernels.hpp"
#include "ops/host/loops.hpp"
#include "ops/host/stack.hpp"

namespace ferry {
namespace {

using host::Part;

constexpr Index kDepth = 256, kDotDepth = 1024, kSlabRows = 48, kLeastShare = 4096;
constexpr Index kPackedBytes = 128 << 10, kSumsBytes = 120 << 10, kSlabBytes = 48 << 10, kFlatBytes = 8 << 10;

// Whether a can be read where it lies. In pairs, an odd last column cannot.
template <class Real>
bool is_direct(const ConstView& a, bool paired) {
  if (paired) return a.stride(2) == 1;
  return a.type() == type_of<Real>() && (a.stride(2) == 1 || a.extent(1) * a.extent(2) <= 4096);
}

// Whether c itself can take the sums. A longer k may be split.
template <class Real>
bool is_in_place(const GemmCall& g, bool paired) {
  return !paired && g.alpha == 1 && g.beta == 0 && !g.is_fused() && g.c.type() == type_of<Real>() &&
         Part::of(g.c).column == 1 && g.a.extent(2) < 2 * kLeastShare;
}

// Whether the epilogue can take several short rows as one long one.
template <class Real>
bool is_flat(const GemmCall& g) {
  const Index n = g.c.extent(2);
  const auto has_no_gaps = [&](const Part& part) { return !part || (part.row == n && part.column == 1); };
  return host::kStripRows * n * sizeof(Real) <= kFlatBytes && has_no_gaps(Part::of(g.c)) &&
         has_no_gaps(Part::of(g.addend)) && Part::of(g.bias).row == 0;
}

// For one matrix, on one core.
template <class Real>
double cycles(const GemmCall& g, double lanes, bool paired) {
  const auto m = double(g.c.extent(1)), n = double(g.c.extent(2)), k = double(g.a.extent(2)) / (1 + paired);
  const auto vectors = [&](double length) { return std::ceil(length / lanes); };
  const auto copy = [&](const ConstView& view, bool may_turn) {
    const Part part = Part::of(view);
    const auto rows = double(view.extent(1)), columns = double(view.extent(2));
    if (part.column == 1) return rows * (3 + vectors(columns));
    if (part.row != 1) return 3 * rows * columns;
    return may_turn ? columns * (3 + vectors(rows)) : 3 * lanes * vectors(rows) * vectors(columns);
  };
  const double steps = greater(m * vectors(n) / 2, 4 * std::ceil(m / host::kStripRows) * std::ceil(vectors(n) / 2));
  const double bands = greater(std::ceil(m / 240), lesser(std::ceil(m / kSlabRows), 4.0));  // each of which packs b
  const double runs = Part::of(g.c).column == 1 ? m : n * std::ceil(m / kSlabRows);
  const double epilogue = is_in_place<Real>(g, paired)  ? 0
                          : !paired && is_flat<Real>(g) ? 2 * m * n / lanes
                                                        : 2 * copy(g.c, false) + 30 * runs;
  return k * steps + copy(g.b, false) * bands +
         (is_direct<Real>(g.a, paired) ? 0 : copy(g.a, true) * std::ceil(n / 128)) + epilogue;
}

// Likewise by dot products, which pack nothing and fill their vectors along k.
template <class Real>
double dot_cycles(const GemmCall& g, double lanes) {
  if (g.a.stride(2) != 1 || g.b.stride(1) != 1 || g.a.type() != g.b.type()) return kInfinity;
  const auto tiles = double(ceil_div(g.c.extent(1), host::kDotColumns) * ceil_div(g.c.extent(2), host::kDotColumns));
  const Index k = g.a.extent(2);
  return tiles * (double(k) / lanes * (g.a.type() == type_of<Real>() ? 9 : 11) + 150.0 * double(k / kDotDepth + 1));
}

template <class Real>
class Blocks {
 public:
  Blocks(const host::RealLoops<Real>& loops, const host::PairLoops* pairs, bool dots, const GemmCall& g, Index threads,
         Index room)
      : loops_(loops),
        pairs_(pairs),
        g_(g),
        m_(g.c.extent(1)),
        n_(g.c.extent(2)),
        k_(g.a.extent(2)),
        direct_(dots || is_direct<Real>(g.a, pairs)),
        dots_(dots),
        in_place_(!dots && is_in_place<Real>(g, pairs)) {
    if constexpr (sizeof(Real) == 4) {
      if (pairs) pack_ = pairs->pack, multiply_ = pairs->multiply;
    }
    // Blocks are of equal sizes. The depth and the splits decide the result's bits, so they ignore the thread count.
    const auto even = [](Index all, Index most, Index unit) {
      return round_up(ceil_div(all, ceil_div(all, most - most % unit)), unit);
    };
    const bool deep = direct_ && n_ <= loops.panel && (!pairs || k_ % 2 == 0);
    Index deepest = kDepth;
    if (deep) deepest = 8 * kDepth / Index(sizeof(Real));
    if (in_place_ && !direct_) deepest = 4 * kDepth / Index(sizeof(Real));
    if (dots) deepest = kDotDepth;
    depth_ = even(greater<Index>(k_, 1), deepest << bool(pairs), 1);
    if (depth_ < k_) depth_ = round_up(depth_, 16);
    const Index steps = steps_in(depth_);
    // With few rows, packing b would be much of the work. Its rows must not outnumber the ways of a cache.
    direct_b_ = in_place_ && m_ <= kSlabRows && k_ <= 12 && g.b.type() == type_of<Real>() && g.b.stride(2) == 1;
    const Index widest = direct_b_   ? 4096
                         : in_place_ ? (host::block_bytes() - kSlabBytes - kFlatBytes) / greater<Index>(steps, 16)
                                     : kPackedBytes / greater<Index>(steps, 64);
    columns_ = even(n_, greater<Index>(widest / sizeof(Real), loops.panel), loops.panel);
    strips_ = ceil_div(n_, columns_);
    const Index tallest = in_place_ ? 2048 : kSumsBytes / sizeof(Real) / columns_, batches = g.c.extent(0);
    slab_ = lesser(lesser<Index>(tallest, kSlabRows),
                   direct_ && (!pairs || k_ % 2 == 0) ? 12 * 1024 / Index(sizeof(Real)) / columns_
                                                      : kSlabBytes / Index(sizeof(Real)) / round_up(steps, 16) - 16);
    slab_ = greater<Index>(slab_ - slab_ % host::kStripRows, host::kStripRows);
    flat_ = !pairs && !in_place_ && strips_ == 1 && is_flat<Real>(g);
    if (flat_) slab_ = lesser<Index>(slab_, kFlatBytes / sizeof(Real) / n_ / host::kStripRows * host::kStripRows);
    const Index wanted = 64 / (batches * strips_ * ceil_div(m_, 240));
    splits = clamp_index(lesser(wanted, k_ / kLeastShare), 1,
                         greater<Index>(lesser<Index>(room, 20 << 20) / sizeof(Real) / g.c.size(), 1));
    share_ = round_up(ceil_div(k_, splits), depth_);
    const Index bands = threads > 1 ? ceil_div(4 * threads, batches * strips_ * splits) : 1;
    rows_ = even(m_, clamp_index(ceil_div(m_, bands), kSlabRows, depth_ < k_ ? tallest : 2048), host::kStripRows);
    bands_ = ceil_div(m_, rows_);
  }

  Index items_a_matrix() const { return splits * bands_ * strips_; }

  // The same block of `count` matrices.
  void run(Index first_matrix, Index count, Index item, Real* partial) const {
    const Index column = item % strips_ * columns_, row = item / strips_ % bands_ * rows_,
                split = item / strips_ / bands_;
    const Index begin = lesser(split * share_, k_), rows = lesser(rows_, m_ - row),
                columns = lesser(columns_, n_ - column);
    const Part a = Part::of(g_.a).at(row, begin), b = Part::of(g_.b).at(begin, column),
               c = Part::of(g_.c).at(row, column);
    const Part bias = Part::of(g_.bias).at(row, column), addend = Part::of(g_.addend).at(row, column);
    Scratch scratch;
    for (Index i = first_matrix; i < first_matrix + count; ++i) {
      const host::Epilogue epilogue =
          splits > 1 ? host::Epilogue{Part::of(partial + (split * g_.c.extent(0) + i) * m_ * n_, n_).at(row, column)}
                     : host::Epilogue{c.after(i * g_.c.stride(0)),
                                      bias.after(i * g_.bias.stride(0)),
                                      addend.after(i * g_.addend.stride(0)),
                                      g_.alpha,
                                      g_.beta,
                                      g_.activation};
      multiply(a.after(i * g_.a.stride(0)), b.after(i * g_.b.stride(0)), rows, columns, lesser(share_, k_ - begin),
               epilogue, scratch);
    }
  }

  Index splits;

 private:
  struct Scratch {
    Real* sums() { return packed + kPackedBytes / sizeof(Real); }  // unless they are in place
    alignas(64) Real packed[(host::kStackBytes - kSlabBytes - kFlatBytes) / sizeof(Real)],
        slab[kSlabBytes / sizeof(Real)];
    alignas(64) Real biases[kFlatBytes / sizeof(Real)];
  };

  Index steps_in(Index depth) const { return pairs_ ? (depth + 1) / 2 : depth; }

  void multiply(const Part& a, const Part& b, Index rows, Index columns, Index k, const host::Epilogue& epilogue,
                Scratch& scratch) const {
    const Index padded = round_up(columns, loops_.lanes), panel = lesser<Index>(loops_.panel, padded);
    const Index pitch = flat_ ? columns : padded;
    if (flat_ && epilogue.bias) loops_.copy_rows(epilogue.bias, lesser(slab_, rows), columns, scratch.biases, columns);
    for (Index first = 0; first < k || first == 0; first += depth_) {
      const Index depth = lesser(depth_, k - first);
      host::Panels<Real> packed{scratch.packed, panel, steps_in(depth) * panel};
      if (direct_b_ && columns == padded) {
        packed = {reinterpret_cast<Real*>(b.data), b.row, panel};
      } else if (!dots_) {
        pack_(b.at(first), depth, columns, packed, b.column == 1 ? 8 * b.row : loops_.lanes * b.column);
      }
      for (Index row = 0; row < rows; row += slab_) {
        const Index count = lesser(slab_, rows - row);
        const Part slab = left(a.at(row, first), count, depth, scratch);
        if (in_place_) {
          loops_.multiply_exactly(slab, packed, count, columns, depth,
                                  reinterpret_cast<Real*>(epilogue.out.at(row).data), epilogue.out.row, first > 0);
          continue;
        }
        Real* sums = scratch.sums() + (depth_ < k_ ? row * pitch : 0);
        if (dots_) {
          loops_.long_dots(slab, b.at(first).transposed(), count, columns, depth, sums, pitch, first > 0);
        } else {
          (flat_ ? loops_.multiply_exactly : multiply_)(slab, packed, count, columns, steps_in(depth), sums, pitch,
                                                        first > 0);
        }
        if (first + depth == k) finish(sums, pitch, row, count, columns, epilogue, scratch);
      }
    }
  }

  // A slab of a, as Real and in the order in which it lies.
  Part left(const Part& a, Index rows, Index depth, Scratch& scratch) const {
    if (direct_ && (!pairs_ || depth % 2 == 0)) return a;
    if (direct_) {
      const Index pitch = round_up(depth, 32);
      const Part copy{reinterpret_cast<std::byte*>(scratch.slab), Type::bf16, pitch};
      for (Index i = 0; i < rows; ++i) std::memset(copy.at(i, depth).data, 0, 2);
      return loops_.finish(a, rows, depth, {copy}), copy;
    }
    const bool turned = pairs_ || a.row < a.column;
    const Index pitch = round_up(turned ? rows : depth, loops_.lanes);
    const host::Panels<Real> to{scratch.slab, pitch, loops_.panel};
    turned ? pack_(a.transposed(), depth, rows, to, slab_ * a.row) : pack_(a, rows, depth, to, slab_ * a.row);
    return turned ? Part::of(scratch.slab, 1, pitch) : Part::of(scratch.slab, pitch);
  }

  void finish(const Real* sums, Index pitch, Index row, Index rows, Index columns, host::Epilogue e,
              Scratch& scratch) const {
    e.out = e.out.at(row), e.bias = e.bias.at(row), e.addend = e.addend.at(row);
    if (flat_) {
      if (e.bias) e.bias = Part::of(scratch.biases, 0);
      return loops_.finish(Part::of(sums, 0), 1, rows * columns, e);
    }
    if (e.out.row != 1 || e.out.column == 1) return loops_.finish(Part::of(sums, pitch), rows, columns, e);
    // The columns of c are runs.
    constexpr Index kColumns = kSlabBytes / sizeof(Real) / kSlabRows;
    for (Index j = 0; j < columns; j += kColumns) {
      const Index count = lesser(kColumns, columns - j);
      loops_.pack(Part::of(sums + j, 1, pitch), count, rows, {scratch.slab, kSlabRows, loops_.panel}, 0);
      loops_.finish(Part::of(scratch.slab, kSlabRows), count, rows,
                    {e.out.transposed().at(j), e.bias.transposed().at(j), e.addend.transposed().at(j), e.alpha, e.beta,
                     e.activation});
    }
  }

  const host::RealLoops<Real>& loops_;
  const host::PairLoops* pairs_;
  decltype(host::RealLoops<Real>::pack) pack_ = loops_.pack;
  decltype(host::RealLoops<Real>::multiply) multiply_ = loops_.multiply;
  const GemmCall& g_;
  Index m_, n_, k_, depth_, share_, columns_, strips_, rows_, bands_, slab_;
  bool direct_, direct_b_, dots_, in_place_, flat_;
};

}  // namespace

void gemm_on_host(const Launch& launch, const GemmCall& call, Pass& pass) {
  host::with_loops(launch, call.a.type(), [&]<class Real>(const host::RealLoops<Real>& loops) {
    const host::PairLoops& pairs = host::instruction_set(launch.isa)->pairs;
    const bool paired = pairs && call.a.type() == Type::bf16 && call.b.type() == Type::bf16;
    const GemmCall turned = transposed(call);
    const double as_given = cycles<Real>(call, loops.lanes, paired),
                 as_turned = cycles<Real>(turned, loops.lanes, paired), by_dots = dot_cycles<Real>(call, loops.lanes);
    const bool dots = by_dots < lesser(as_given, as_turned);
    const GemmCall& g = (dots ? call.c.extent(2) > call.c.extent(1) : as_turned < as_given) ? turned : call;
    const double each = lesser(lesser(as_given, as_turned), by_dots) + 100;
    const Index batches = g.c.extent(0);
    const int threads = threads_for(launch, INT32_MAX, each * double(batches));
    const Blocks<Real> blocks{loops,   paired && !dots ? &pairs : nullptr, dots, g,
                              threads, pass.room - pass.carver.bytes()};
    auto* partial = pass.carver.take<Real>(blocks.splits > 1 ? blocks.splits * g.c.size() : 0, 1);
    if (!pass.launches) return;
    const Index together = Index(std::ceil(32768 / each)), parts = blocks.items_a_matrix();
    const Index items = ceil_div(batches, together) * parts;
#pragma omp parallel for num_threads(int(lesser<Index>(threads, items))) schedule(dynamic)
    for (Index item = 0; item < items; ++item) {
      const Index first = item / parts * together;
      blocks.run(first, lesser(together, batches - first), item % parts, partial);
    }
    if (blocks.splits > 1)
      gemms::add_splits(alone_if_short(launch, blocks.splits * g.c.size()), g, partial, blocks.splits);
  });
}

}  // namespace ferry
