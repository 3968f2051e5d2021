#include <bit>

#include "offload/vulkan/shaders.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/sampling/kernels.hpp"
#include "ops/sampling/vulkan/arguments.h"

namespace ferry::vulkan {

Decline sample(Pass& pass, const SampleCall& call) {
  const Index rows = call.logits.extent(0), columns = call.logits.extent(1);
  const Index segments =
      clamp_index(Index{2} * pass.adapter().compute_units / greater<Index>(rows, 1), 1, ceil_div(columns, 1024));
  const auto run = [&](const Shader& shader, const Pass::Grid& grid, const View& to, const ConstView& likeliest,
                       const ConstView& cuts) {
    pass.run(
        shader, grid,
        SampleArguments{rows_in(pass, call.logits), std::bit_cast<RowFilters>(call.filters()),
                        pass.in(call.each, rows * Index{sizeof(Filters)}), pass.in(call.counters), pass.in(likeliest),
                        pass.in(cuts), pass.out(to), int(columns), int(segments), call.strict});
    return to;
  };
  const auto race = [&](const ConstView& likeliest, const ConstView& cuts) {
    return run(shaders::race, {rows * segments, kLeastThreads}, pass.carver.take(Type::i64, {rows, segments}),
               likeliest, cuts);
  };
  View best = race({}, {});
  if (call.temperature() > 0) {
    const Pass::Grid by_rows{
        rows, greater(threads_for_row(pass, columns, 8), kLeastThreads), {int(call.logits.type())}};
    best = race(best, call.by_count() || call.by_mass()
                          ? run(shaders::filters, by_rows, pass.carver.take(Type::i32, {rows}), best, {})
                          : View{});
  }
  run(shaders::pick, {rows, 64}, call.ids, best, {});
  return nullptr;
}

Decline penalize(Pass& pass, const PenaltyCall& call) {
  pass.run(shaders::penalize, Pass::each(call.repeated.size()),
           PenaltyArguments{rows_out(pass, call.logits), pass.in(call.repeated), pass.in(call.suppressed),
                            call.repeated.size(), call.suppressed.extent(1), call.penalty});
  return nullptr;
}

Decline advance(Pass& pass, const AdvanceCall& call) {
  const Index bytes = Index{4} * call.rows;
  pass.run(shaders::advance, Pass::each(call.rows),
           AdvanceArguments{pass.in(call.ids, bytes), pass.out(call.history), pass.out(call.steps, bytes),
                            pass.out(call.lengths, bytes), pass.out(call.counters, 2 * bytes), call.rows});
  return nullptr;
}

}  // namespace ferry::vulkan
