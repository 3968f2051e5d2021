// All the time steps of a recurrent layer in one launch. Rows of the batch do not mix, so a team or a host thread
// takes a few of them through every step. A step is a short list of assignments, which the caller writes for its cell.
#pragma once

#include "ops/arithmetic/formula.hpp"

namespace ferry {

/// Some columns of one of the call's arrays.
struct CellPart {
  Index array, first;
};

struct Assignment {
  enum Kind : Index {
    once,     ///< A formula, before the first step.
    formula,  ///< `to` may be one of its inputs.
    product,  ///< to = from[1] + from[0] * the weights' columns from `weights` on. `to` is in the state.
  };
  Kind kind;
  Index width, weights;
  CellPart to, from[Formula::kInputs];
  Formula terms;
};

/// The host's products write whole vectors of so many columns, and pairs of rows. The state and the weights have room.
constexpr Index kRecurrencePadding = 16;

struct RecurrenceCall {
  enum Array { state, out, projected, constants, first_hidden, first_cell, active, kArrays };

  /// [steps, directions, batch, columns], all f32 or all f64. The last stride is 1, or 0 for one that is only read.
  std::array<ConstView, kArrays> arrays;
  ConstView weights;  ///< [directions, hidden, columns], contiguous.
  const Assignment* assignments;
  Index count;
  bool reversed;  ///< Of the first direction. A second always is.
};

void recurrence_omp(const Launch& launch, const RecurrenceCall& call);
void recurrence_on_host(const Launch& launch, const RecurrenceCall& call);

}  // namespace ferry
