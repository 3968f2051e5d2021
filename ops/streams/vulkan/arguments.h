#ifndef FERRY_STREAMS_ARGUMENTS_H
#define FERRY_STREAMS_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

/// `project_streams` gives each workgroup so many columns.
const int kProjectedColumns = 64;

/// `streams` has a row for each stream of each token. `row` is y, or a join's result. `projected` is
/// [tokens, parts, logits] in f32, and its parts add up to the projection.
struct StreamArguments {
  Rows streams, row, terms;
  Address factors, mix, projection, projected, base, scale;
  Index tokens;
  int hidden, logits, parts, rounds;
  float norm_eps, eps;
};

/// What is done with y. The last leaves it out, and has only the terms.
const int kNoInput = 0, kStarts = 1, kMixesIn = 2, kMixesTerms = 3;

FERRY_SHARED_END

#endif
