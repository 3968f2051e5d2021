#include <algorithm>

#include "ops/arithmetic/block.hpp"
#include "ops/common/elements.hpp"
#include "ops/common/share.hpp"
#include "ops/layers/perceptron.hpp"
#include "ops/layers/recurrence.hpp"

namespace ferry {
namespace {

using host::Part;
using Inputs = std::array<Part, Formula::kInputs>;

template <class Real>
void evaluate_matrix(const host::RealLoops<Real>& loops, const Formula& formula, const Inputs& inputs, Index rows,
                     Index columns, const Part& out) {
  const Index band = greater<Index>(kBlockElements / columns, 1);
  for (Index i = 0; i < rows; i += band)
    for (Index j = 0; j < columns; j += kBlockElements) {
      Inputs parts;
      std::ranges::transform(inputs, parts.begin(), [&](const Part& part) { return part.at(i, j); });
      evaluate_block(loops, formula, parts.data(), lesser(band, rows - i), lesser(kBlockElements, columns - j),
                     out.at(i, j));
    }
}

// A feature's values for a panel of rows are vectors, so narrow layers waste no lanes. A feature of ones meets the
// bias.
template <class Real>
void perceptron_panel(const host::RealLoops<Real>& loops, const PerceptronCall& c, Index first, Index rows) {
  const Index columns = round_up(rows, loops.lanes);
  alignas(64) Real held[2][(kWidestPerceptron + host::kStripRows) * 256 / sizeof(Real)];
  Real *now = held[0], *next = held[1];
  const auto* values = static_cast<const Real*>(c.values.data());
  const Index features = c.x.extent(1);
  if (c.x.type() == type_of<Real>() && (c.x.stride(0) == 1 || c.x.stride(1) == 1)) {
    loops.pack(Part::of(c.x).at(first).transposed(), features, rows, {now, columns, 0}, loops.panel * c.x.stride(0));
  } else {
    for (Index f = 0; f < features; ++f) {
      Elements::of(c.x).read(first * c.x.stride(0) + f * c.x.stride(1), c.x.stride(0), int(rows), now + f * columns);
      std::fill(now + f * columns + rows, now + (f + 1) * columns, 0);
    }
  }
  for (const PerceptronStage& stage : std::span{c.stages, std::size_t(c.stage_count)}) {
    if (stage.weights < 0) {
      Inputs inputs{Part::of(now, columns)};
      for (Index i = 1; i < stage.inputs; ++i) inputs[i] = Part::of(values + stage.vectors[i], 1, 0);
      evaluate_matrix(loops, stage.formula, inputs, stage.outputs, columns, inputs[0]);
      continue;
    }
    std::fill_n(now + stage.inputs * columns, columns, 1);
    loops.multiply(Part::of(values + stage.weights, stage.inputs + 1), {now, columns, 0}, stage.outputs, columns,
                   stage.inputs + 1, next, columns, false);
    std::swap(now, next);
    if (stage.relu) loops.unary(Unary::relu, Part::of(now, columns), stage.outputs, columns, Part::of(now, columns));
  }
  for (Index f = 0; f < c.out.extent(1); ++f)
    Elements::of(c.out).write(first * c.out.stride(0) + f * c.out.stride(1), c.out.stride(0), int(rows),
                              now + f * columns);
}

template <class Real>
void recur(const host::RealLoops<Real>& loops, const RecurrenceCall& c, Index direction, Index row, Index rows) {
  const Index steps = c.arrays[c.out].extent(0), hidden = c.weights.extent(1), pitch = c.weights.extent(2);
  Real* weights = static_cast<Real*>(const_cast<void*>(c.weights.data())) + direction * hidden * pitch;
  for (Index turn = 0; turn < steps; ++turn) {
    const Index step = direction == 1 || c.reversed ? steps - 1 - turn : turn;
    const auto part = [&](const CellPart& columns) {
      const ConstView& a = c.arrays[columns.array];
      return Part::of(static_cast<const Real*>(a.data()) + step * a.stride(0) + direction * a.stride(1), a.stride(2),
                      a.stride(3))
          .at(row, columns.first);
    };
    for (const Assignment& a : std::span{c.assignments, std::size_t(c.count)}) {
      if (a.kind == Assignment::once && turn > 0) continue;
      Inputs inputs;
      std::ranges::transform(a.from, inputs.begin(), part);
      const Part to = part(a.to);
      if (a.kind != Assignment::product) {
        evaluate_matrix(loops, a.terms, inputs, rows, a.width, to);
        continue;
      }
      loops.unary(Unary::identity, inputs[1], rows, a.width, to);
      loops.multiply(inputs[0], {weights + a.weights, pitch, loops.panel}, rows, a.width, hidden,
                     reinterpret_cast<Real*>(to.data), to.row, true);
    }
  }
}

}  // namespace

void perceptron_on_host(const Launch& launch, const PerceptronCall& call) {
  host::with_loops(launch, call.values.type(), [&](const auto& loops) {
    const Index rows = call.x.extent(0);
    share_items(launch, ceil_div(rows, loops.lanes), double(rows) * double(call.weight_count) / loops.lanes,
                [&](Index first, Index end) {
                  const Index last = lesser(end * loops.lanes, rows);
                  for (Index row = first * loops.lanes; row < last; row += loops.panel)
                    perceptron_panel(loops, call, row, lesser<Index>(loops.panel, last - row));
                });
  });
}

void recurrence_on_host(const Launch& launch, const RecurrenceCall& call) {
  constexpr Index kRows = 24;
  const ConstView& out = call.arrays[call.out];
  const Index batch = out.extent(2), pairs = ceil_div(batch, 2);
  host::with_loops(launch, out.type(), [&](const auto& loops) {
    share_items(launch, out.extent(1) * pairs, double(out.size()) * double(call.weights.extent(2)) / loops.lanes,
                [&](Index first, Index end) {
                  for (Index count = 0; first < end; first += count) {
                    const Index row = first % pairs * 2;
                    count = lesser(lesser(end - first, pairs - row / 2), kRows / 2);
                    recur(loops, call, first / pairs, row, lesser(2 * count, batch - row));
                  }
                });
  });
}

}  // namespace ferry
