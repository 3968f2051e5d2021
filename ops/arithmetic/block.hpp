// A formula on the host, a term at a time over a block that stays in the first-level cache.
#pragma once

#include "ops/arithmetic/formula.hpp"
#include "ops/host/loops.hpp"

namespace ferry {

/// The most elements in a block.
constexpr Index kBlockElements = 1024;

/// All parts are of Real. Along their rows `out` has the stride 1, and the inputs 1 or 0. `out` may be an input.
template <class Real>
void evaluate_block(const host::RealLoops<Real>& loops, const Formula& formula, const host::Part* inputs, Index rows,
                    Index columns, const host::Part& out);

}  // namespace ferry
