#ifndef FERRY_LINEAR_ARGUMENTS_H
#define FERRY_LINEAR_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

/// The rows of a gated product are those of `w` and of the up matrix in turn, which has the same strides.
struct ProductArguments {
  Stored w;
  Address up_values, up_scales, x, to;
  Address groups;     // the matrix of each token; or once they are sorted, the list of tokens and then of tiles
  Address exponents;  // of the largest entry in each row of x
  Address bias, up_bias;
  Address gain;   // of an RMS norm on x
  Address parts;  // if the columns are split: [batch, splits, tokens, pairs of rows] of two f32
  Index x_batch, x_row, to_batch, to_row;
  int bias_matrix, bias_row;  // in entries
  int tokens, fan_out, token_tiles, row_tiles, splits, passes;
  float slope, limit, offset, eps;
};

/// The bits of a product's constant kTraits.
const int kIsGated = 1, kIsLone = 2, kHasGroups = 4, kHasBias = 8, kHasNorm = 16, kDoesAdd = 32, kGivesF32 = 64;

struct ExponentArguments {
  Address x, to;
  Index x_batch, x_row, rows;
  int tokens, columns, whole;
};

/// `to` gets the tokens by their group, and then three numbers for each tile: its group, its first place and its count.
struct SortArguments {
  Address ids, to;
  int tokens, groups, tile;
};

FERRY_SHARED_END

#endif
