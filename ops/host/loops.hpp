// The inner loops of the host's operators, and the instruction sets that have them.
#pragma once

#include <ferry/arithmetic.hpp>
#include <ferry/elementwise.hpp>
#include <ferry/reduce.hpp>

#include <array>

#include "offload/launch.hpp"
#include "ops/common/epilogue.hpp"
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
  /// Entry t adds the products for t + 1 tokens, and widens the weights in registers. All but the first may be null.
  void (*stream[kRegisterTokens])(const Patch& patch, const float* arranged, float* sums);
  /// Fills a panel with the rows from `row` on. Past the patch, its last row is repeated.
  void (*widen)(const Patch& patch, Index row, float* panel);
};

/// Of a matrix of f64; or of f32, bf16 or f16. Strides count elements.
struct Part {
  static Part of(const ConstView& view) {
    const int last = view.rank() - 1;
    if (!view) return {};
    return {static_cast<std::byte*>(const_cast<void*>(view.data())), view.type(), last > 0 ? view.stride(last - 1) : 0,
            view.extent(last) > 1 ? view.stride(last) : 1};
  }
  template <class Real>
  static Part of(const Real* values, Index row, Index column = 1) {
    return {reinterpret_cast<std::byte*>(const_cast<Real*>(values)), type_of<Real>(), row, column};
  }

  explicit operator bool() const { return data; }
  Index size() const { return type == Type::f32 ? 4 : type == Type::f64 ? 8 : 2; }
  Part after(Index elements) const { return {data ? data + elements * size() : nullptr, type, row, column}; }
  Part at(Index i, Index j = 0) const { return after(i * row + j * column); }
  Part transposed() const { return {data, type, column, row}; }

  std::byte* data = nullptr;
  Type type = Type::f32;
  Index row = 0, column = 1;
};

/// A matrix of Real whose columns are cut into panels of `RealLoops::panel`. Rows are padded to whole vectors.
template <class Real>
struct Panels {
  Real* data;
  Index row, panel;  ///< Strides.
};

/// out = activation(alpha * x + beta * out + bias) + addend.
struct Epilogue {
  Part out, bias = {}, addend = {};
  double alpha = 1, beta = 0;
  Activation activation = Activation::identity;
};

/// Without a bias it is an RMS norm. The residual may be absent too.
struct Norm {
  Part x, residual, gain, bias, out;
  double eps;
};

/// The softmax so far of each row of queries, as arrays padded to whole vectors.
template <class Real>
struct Softmaxes {
  Real *largest, *mass;
};

/// `multiply` writes sums for a multiple of this many rows.
constexpr int kStripRows = 6;
/// `long_dots` takes this many columns at a time, and up to as many rows.
constexpr int kDotColumns = 4;

/// Loops whose arithmetic is in float or double. Rows are runs, but for the parts of `pack` and `finish`.
template <class Real>
struct RealLoops {
  int lanes, panel;

  void (*finish)(const Part& x, Index rows, Index columns, const Epilogue& epilogue);
  void (*swiglu)(const Part& gate, const Part& up, Index rows, Index columns, const Glu& glu, const Part& out);
  void (*softmax)(const Part& x, Index rows, Index columns, const Part& out);
  void (*reduce)(Reduction reduction, const Part& x, Index rows, Index columns, Real* out);
  void (*norm)(const Norm& norm, Index rows, Index columns);
  /// One row of out = the sum of weights[i] * x[i], and of any addend.
  void (*weighted_sum)(const Part& x, const Real* weights, Index rows, Index columns, const Part& addend,
                       const Part& out);
  /// Lists in order the entries of a row that exceed `bar`, and gives their number. Both lists have room for the row.
  Index (*list_above)(const Part& row, Index columns, Real bar, std::int32_t* positions, Real* values);

  /// On parts of Real. An operand's stride along a row may also be 0, and `out` may be an operand. The first two are
  /// false for an operation that they lack.
  bool (*unary)(Unary operation, const Part& x, Index rows, Index columns, const Part& out);
  bool (*binary)(Binary operation, const Part& x, const Part& y, Index rows, Index columns, const Part& out);
  void (*select)(const Part& condition, const Part& x, const Part& y, Index rows, Index columns, const Part& out);
  /// Widens a part with any strides, or writes zeros for none.
  void (*copy_rows)(const Part& from, Index rows, Index columns, Real* to, Index pitch);

  /// Pads with zeros. Unless `ahead` is 0, it prefetches the part that many elements on.
  void (*pack)(const Part& from, Index rows, Index columns, const Panels<Real>& to, Index ahead);
  /// sums [rows, columns] = a * b, or += if `add`. a is of Real.
  void (*multiply)(const Part& a, const Panels<Real>& b, Index rows, Index columns, Index depth, Real* sums,
                   Index pitch, bool add);
  /// The same, writing nothing past the last row or column.
  decltype(multiply) multiply_exactly;
  /// The same for b^T, where rows of both are runs of Real along the depth, and padded with zeros to whole vectors.
  void (*dots)(const Part& a, const Part& b, Index rows, Index columns, Index depth, Real* sums, Index pitch, bool add);
  /// The same for runs of any one type, with no padding. It writes nothing past the last row or column.
  decltype(dots) long_dots;

  /// Widens the runs at `from[0]` up to `from[rows]`, and prefetches those at `ahead`. Pads with zeros.
  void (*gather)(Type type, const std::byte* const* from, const std::byte* const* ahead, Index rows, Index columns,
                 Real* to, Index pitch);
  /// Turns scores into terms of the softmaxes, and scales the sums to any new maximum. In the first,
  /// scores are [keys, rows] and sums [values, rows]; in the second both are transposed.
  using Weigh = void(Part scores, Index rows, Index keys, const Softmaxes<Real>& running, Part sums, Index values);
  Weigh *weigh_columns, *weigh_rows;
};

/// Products on an instruction that multiplies two pairs of bf16 in each lane, and takes a subnormal for zero. A pair
/// along the depth then stands where the other loops have one f32, and depths count pairs.
struct PairLoops {
  explicit operator bool() const { return multiply; }

  /// `rows` of bf16 are the depth. An odd one is paired with zeros.
  decltype(RealLoops<float>::pack) pack;
  /// The rows of a may also be runs of bf16.
  decltype(RealLoops<float>::multiply) multiply;
  void (*multiply_panel)(const float* panel, Index columns, const float* arranged, Index tokens, float* sums);
};

using GgufTable = std::array<FormatLoops, kGgufTypes>;

struct InstructionSet {
  template <class Real>
  const RealLoops<Real>& in() const {
    return std::get<RealLoops<Real>>(reals);
  }

  int panel_rows;
  /// Adds the products of a panel and any number of tokens.
  void (*multiply_panel)(const float* panel, Index columns, const float* arranged, Index tokens, float* sums);
  FormatLoops f32, bf16, f16, fp8, mxfp4;
  GgufTable gguf;
  /// Optional. They round x to int8, and stream one token. That adds to its own column of the sums alone.
  const GgufTable* int8 = nullptr;
  std::pair<RealLoops<float>, RealLoops<double>> reals;
  PairLoops pairs = {};
};

/// Widened FP8 is too small by this factor, as its bits are only moved into an f16.
constexpr float unit_of(Type type) { return type == Type::e4m3 ? 0x1p8f : type == Type::e4m3_fnuz ? 0x1p7f : 1; }

extern const InstructionSet kAvx512Bf16, kAvx512, kAvx2, kNeon;
extern const GgufTable kInt8OfAvx2;

/// Null for none.
const InstructionSet* instruction_set(Isa isa);

/// Calls `function` with the loops for arrays of a type.
template <class Function>
void with_loops(const Launch& launch, Type type, Function function) {
  const InstructionSet& set = *instruction_set(launch.isa);
  type == Type::f64 ? function(set.in<double>()) : function(set.in<float>());
}

}  // namespace ferry::host
