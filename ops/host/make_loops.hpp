// An instruction set's table of loops.
#pragma once

#include "ops/host/attention_loops.hpp"
#include "ops/host/block_loops.hpp"
#include "ops/host/gguf_loops.hpp"
#include "ops/host/matrix_loops.hpp"
#include "ops/host/row_loops.hpp"
#include "ops/host/weight_loops.hpp"

namespace ferry::host {
namespace {

template <class Isa, class Real>
constexpr RealLoops<Real> real_loops() {
  using R = RowLoops<Isa, Real>;
  using B = BlockLoops<Isa, Real>;
  using M = MatrixLoops<Isa, Real>;
  using A = AttentionLoops<Isa, Real>;
  RealLoops<Real> loops{.lanes = M::kLanes,
                        .panel = M::kPanel,
                        .finish = R::finish,
                        .swiglu = nullptr,
                        .softmax = R::softmax,
                        .reduce = R::reduce,
                        .norm = R::norm,
                        .weighted_sum = nullptr,
                        .list_above = nullptr,
                        .unary = B::unary,
                        .binary = B::binary,
                        .select = B::select,
                        .copy_rows = B::copy_rows,
                        .pack = M::pack,
                        .multiply = M::template multiply<false>,
                        .multiply_exactly = M::template multiply<true>,
                        .dots = M::dots,
                        .long_dots = M::long_dots,
                        .gather = A::gather,
                        .weigh_columns = A::weigh_columns,
                        .weigh_rows = A::weigh_rows};
  if constexpr (sizeof(Real) == 4)
    loops.swiglu = R::swiglu, loops.weighted_sum = R::weighted_sum, loops.list_above = R::list_above;
  return loops;
}

template <class Isa>
constexpr InstructionSet make_loops() {
  using W = WeightLoops<Isa>;
  return {.panel_rows = Isa::kPanelRows,
          .multiply_panel = W::multiply_panel,
          .f32 = W::template of<F32<Isa>>(),
          .bf16 = W::template of<Bf16<Isa>>(),
          .f16 = W::template of<F16<Isa>>(),
          .fp8 = W::template of<Fp8<Isa>>(),
          .mxfp4 = W::template of<Mxfp4<Isa>>(),
          .gguf = gguf_loops<Isa>(gguf::AllFormats{}),
          .int8 = Isa::kInt8,
          .reals = {real_loops<Isa, float>(), real_loops<Isa, double>()}};
}

/// `Pairs` differs from `Isa` in its `fma`.
template <class Isa, class Pairs>
constexpr InstructionSet make_loops_with_pairs() {
  InstructionSet set = make_loops<Isa>();
  set.pairs = {MatrixLoops<Isa, float>::pack_pairs, MatrixLoops<Pairs, float>::template multiply<false>,
               WeightLoops<Pairs>::multiply_panel};
  return set;
}

}  // namespace
}  // namespace ferry::host
