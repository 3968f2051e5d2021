#include "ops/arithmetic/block.hpp"
#include "ops/arithmetic/functions.hpp"
#include "ops/common/elements.hpp"
#include "ops/common/nest.hpp"

namespace ferry {
namespace {

using host::Part;

template <class Real>
Real& element(const Part& part, Index i, Index j) {
  return reinterpret_cast<Real*>(part.data)[i * part.row + j * part.column];
}

// A block has the innermost loop and one more. That is the first input's innermost if it differs, as in a transpose.
template <class Real>
class MapBlocks {
 public:
  MapBlocks(const host::RealLoops<Real>& loops, const MapCall& call) : loops_(loops), call_(call) {
    std::array<Shape, kArrays> strides{call.out.strides()};
    for (int a = 1; a < kArrays; ++a) strides[a] = call.inputs[a - 1].strides();
    nest_ = Nest<kArrays>::of(call.out.extents(), strides);
    int second = 1;
    for (int d = 1; d < nest_.rank && nest_.strides[1][0] > 1; ++d)
      if (nest_.strides[1][d] == 1) second = d;
    const bool turns = nest_.strides[1][0] > 1 && nest_.strides[1][second] == 1;
    nest_.cut(clamp_index(nest_.extents[0], 1, turns ? 64 : kBlockElements));
    rows_ = nest_.extents[second], band_ = lesser(rows_, kBlockElements / nest_.run), bands_ = ceil_div(rows_, band_);
    for (int a = 0; a < kArrays; ++a) row_strides_[a] = nest_.strides[a][second];
    nest_.extents[second] = 1;
  }

  Index items() const { return nest_.items() * bands_; }

  void run(Index item) const {
    const Index line = item / nest_.runs, row = line % bands_ * band_, rows = lesser(band_, rows_ - row);
    Index at[kArrays];
    const int columns = nest_.find(line / bands_ * nest_.runs + item % nest_.runs, at);
    alignas(64) Real held[kArrays][kBlockElements + 64];
    Part parts[kArrays];
    bool direct = true;
    for (int a = kArrays - 1; a >= 0; --a) {
      const ConstView view = a == 0 ? ConstView{call_.out} : call_.inputs[a - 1];
      if (!view) continue;
      const Index step = columns > 1 ? nest_.strides[a][0] : 1;
      at[a] += row * row_strides_[a];
      direct = view.type() == type_of<Real>() && step <= 1;
      parts[a] = direct ? Part::of(static_cast<const Real*>(view.data()) + at[a], row_strides_[a], step)
                        : Part::of(held[a], columns);
      if (!direct && a > 0) read(view, at[a], row_strides_[a], step, rows, columns, held[a]);
    }
    const bool copies = !direct && call_.formula.words[0] == Term::input << 5 && parts[1].column == 1;
    if (!copies) evaluate_block(loops_, call_.formula, parts + 1, rows, columns, parts[0]);
    for (Index i = 0; i < rows && !direct; ++i)
      Elements::of(call_.out).template write<true>(at[0] + i * row_strides_[0], nest_.strides[0][0], columns,
                                                   &element<Real>(parts[copies], i, 0));
  }

 private:
  static constexpr int kArrays = 1 + Formula::kInputs;

  void read(const ConstView& view, Index at, Index row, Index step, Index rows, int columns, Real* to) const {
    if (view.type() == type_of<Real>() && row == 1 && columns % loops_.lanes == 0)
      return loops_.pack(Part::of(static_cast<const Real*>(view.data()) + at, row, step), rows, columns,
                         {to, columns, loops_.panel}, 0);
    for (Index i = 0; i < rows; ++i) Elements::of(view).read<true>(at + i * row, step, columns, to + i * columns);
  }

  const host::RealLoops<Real>& loops_;
  const MapCall& call_;
  Nest<kArrays> nest_;
  Index rows_, band_, bands_, row_strides_[kArrays];
};

}  // namespace

template <class Real>
void evaluate_block(const host::RealLoops<Real>& loops, const Formula& formula, const Part* inputs, Index rows,
                    Index columns, const Part& out) {
  alignas(64) Real held[Formula::kDepth][kBlockElements];
  Real constants[Formula::kConstants];
  Part stack[Formula::kDepth];
  int depth = 0;
  for (int t = 0; formula.kind(t) != Term::end; ++t) {
    const Term::Kind kind = formula.kind(t);
    const int index = formula.index(t);
    if (kind <= Term::constant) {
      if (kind == Term::constant) constants[index] = Real(formula.constants[index]);
      stack[depth++] = kind == Term::input ? inputs[index] : Part::of(constants + index, 0, 0);
      continue;
    }
    depth -= kind - Term::unary;
    const Part* from = stack + depth - 1;
    const bool last = formula.kind(t + 1) == Term::end;
    // What is the same along rows or columns is found once.
    const auto varies = [&](auto stride) {
      return last ||
             std::any_of(from, from + 1 + kind - Term::unary, [&](const Part& part) { return part.*stride != 0; });
    };
    const Index height = varies(&Part::row) ? rows : 1, width = varies(&Part::column) ? columns : 1;
    Part to = last ? out : Part::of(held[depth - 1], height > 1 ? width : 0, width > 1);
    // A result that grows must not overwrite its own first operand.
    alignas(64) Real before[kBlockElements];
    if (from->data == to.data && !last && (from->row != to.row || from->column != to.column)) {
      std::copy_n(held[depth - 1], (from->row ? rows : 1) * (from->column ? columns : 1), before);
      stack[depth - 1].data = reinterpret_cast<std::byte*>(before);
    }
    const auto each = [&](const auto& value) {
      for (Index i = 0; i < height; ++i)
        for (Index j = 0; j < width; ++j)
          element<Real>(to, i, j) = value([&](int k) { return element<Real>(from[k], i, j); });
    };
    if (kind == Term::select) {
      loops.select(from[0], from[1], from[2], height, width, to);
    } else if (kind == Term::unary && !loops.unary(Unary(index), from[0], height, width, to)) {
      each([&](const auto& operand) { return applied(Unary(index), operand(0)); });
    } else if (kind == Term::binary && !loops.binary(Binary(index), from[0], from[1], height, width, to)) {
      each([&](const auto& operand) { return applied(Binary(index), operand(0), operand(1)); });
    }
    if (last) return;
    stack[depth - 1] = to;
  }
  loops.unary(Unary::identity, stack[0], rows, columns, out);
}

template void evaluate_block(const host::RealLoops<float>&, const Formula&, const Part*, Index, Index, const Part&);
template void evaluate_block(const host::RealLoops<double>&, const Formula&, const Part*, Index, Index, const Part&);

void map_on_host(const Launch& launch, const MapCall& call) {
  host::with_loops(launch, call.arithmetic, [&](const auto& loops) {
    const MapBlocks blocks{loops, call};
    share_items(launch, blocks.items(), 0.5 * double(call.out.size()), [&](Index first, Index end) {
      for (Index item = first; item < end; ++item) blocks.run(item);
    });
  });
}

}  // namespace ferry
