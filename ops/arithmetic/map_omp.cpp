#include "ops/arithmetic/evaluate.hpp"
#include "ops/common/nest.hpp"

namespace ferry {
namespace {

constexpr int kMapLoops = 5;  // as many as the arguments of a launch have room for

template <class Real>
struct MapKernel {
  static constexpr int kInputs = Formula::kInputs;

  FERRY_INLINE void run(Index item) const {
    Index at[1 + kInputs];
    const int count = nest.find(item, at);
    Real values[kInputs][kThreadRun];
    FERRY_UNROLL for (int a = 0; a < kInputs; ++a) {
      if (!inputs[a].data) {
        for (int i = 0; i < count; ++i) values[a][i] = 0;
      } else if (a == 0) {
        inputs[a].template read<true>(at[1 + a], nest.strides[1 + a][0], count, values[a]);
      } else {
        inputs[a].read(at[1 + a], nest.strides[1 + a][0], count, values[a]);
      }
    }
    if (formula.words[0] != Term::input << 5) {
      for (int i = 0; i < count; ++i)
        values[0][i] = evaluate(formula, {values[0][i], values[1][i], values[2][i], values[3][i], values[4][i]});
    }
    out.template write<true>(at[0], nest.strides[0][0], count, values[0]);
  }

  Nest<1 + kInputs, kMapLoops> nest;
  Formula formula;
  Elements out, inputs[kInputs];
};

}  // namespace

void map_omp(const Launch& launch, const MapCall& call) {  // NOLINT(misc-no-recursion): once for each dimension
  if (call.out.size() == 0) return;
  if (launch.has_host_loops() && call.arithmetic != Type::i64) return map_on_host(launch, call);
  const Shape& shape = call.out.extents();
  std::array<Shape, 1 + Formula::kInputs> strides{call.out.strides()};
  for (int a = 0; a < Formula::kInputs; ++a) strides[1 + a] = call.inputs[a].strides();
  if (Nest<1 + Formula::kInputs>::of(shape, strides).rank > kMapLoops) {
    // A launch for each entry of the shortest dimension.
    const int d =
        int(std::ranges::min_element(shape, {}, [](Index n) { return n > 1 ? n : INT64_MAX; }) - shape.begin());
    for (Index i = 0; i < shape[d]; ++i) {
      MapCall part = call;
      part.out = part.out.slice(d, i, 1);
      for (ConstView& input : part.inputs) input = input ? input.slice(d, i, 1) : input;
      map_omp(launch, part);
    }
    return;
  }
  with_arithmetic_type(call.arithmetic, [&]<class Real>(Real) {
    MapKernel<Real> kernel{{}, call.formula, Elements::of(call.out)};
    std::ranges::transform(call.inputs, kernel.inputs, Elements::of);
    kernel.nest = kernel.nest.of(call.out.extents(), strides, thread_run(launch));
    launch_threads(launch, kernel.nest.items(), 8.0 * double(call.out.size()), kernel);
  });
}

}  // namespace ferry
