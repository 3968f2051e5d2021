// The inner loops of the host's product, and the instruction sets that have them.
#pragma once

#include <span>

#include "ops/common/matrix.hpp"

namespace ferry::host {

/// Loops take whole steps of this many columns.
constexpr Index kStep = 32;
/// The tokens whose sums a loop keeps in registers.
constexpr int kRegisterTokens = 4;
/// The columns of a panel: a few rows of weights that have been widened to f32, and stay in the first-level cache.
constexpr Index kPanelColumns = 512;
/// No panel has more rows than this.
constexpr int kPanelRows = 6;
/// Loops may add to the sums of rows past the last, up to a multiple of this.
constexpr Index kRowMultiple = 12;

/// Some rows and columns of one matrix.
struct Patch {
  const Matrix& matrix;
  Index group, first_row, rows, first_column, columns;

  const std::byte* values(Index row) const {
    return matrix.values + group * matrix.matrix_stride + (first_row + row) * matrix.row_stride;
  }
  const std::byte* scales(Index row) const {
    const Index block = matrix.block.rows == 1 ? first_row + row : (first_row + row) / matrix.block.rows;
    return matrix.scales + group * matrix.scale_matrix_stride + block * matrix.scale_row_stride;
  }
};

/// The loops for one format of weights. Each format widens a step's columns in the order that is cheapest for it, and
/// x is arranged to match. Arranged x is [tokens, columns]; sums are [rows, tokens rounded up to kRegisterTokens].
struct FormatLoops {
  /// Widens `columns` of one row of x.
  void (*arrange)(Type type, const void* x, Index columns, float* arranged);
  /// Entry t adds the products for t + 1 tokens, and widens the weights in registers.
  void (*stream[kRegisterTokens])(const Patch& patch, const float* arranged, float* sums);
  /// Fills a panel with the rows from `row` on. Past the patch, its last row is repeated.
  void (*widen)(const Patch& patch, Index row, float* panel);
};

struct InstructionSet {
  const char* name;
  int panel_rows;
  /// Adds the products of a panel and any number of tokens.
  void (*multiply_panel)(const float* panel, Index columns, const float* arranged, Index tokens, float* sums);
  FormatLoops f32, bf16, f16, fp8, mxfp4;
};

/// Widened FP8 is too small by this factor, as its bits are only moved into an f16.
constexpr float unit_of(Type type) { return type == Type::e4m3 ? 0x1p8f : type == Type::e4m3_fnuz ? 0x1p7f : 1; }

extern const InstructionSet kAvx512, kAvx2, kNeon;

/// Those that this processor runs, widest first. There may be none.
std::span<const InstructionSet* const> instruction_sets();

}  // namespace ferry::host
