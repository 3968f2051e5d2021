// An element-by-element formula of a few arrays, in postfix form. One kernel runs any of them, so a chain of operators
// is one launch and one pass over memory.
#pragma once

#include <ferry/arithmetic.hpp>

#include <optional>

#include "offload/launch.hpp"

namespace ferry {

struct Term {
  enum Kind : std::uint8_t { end, input, constant, unary, binary, select };

  Term(Kind kind, int index = 0, double value = 0) : kind(kind), index(index), value(value) {}
  Term(Unary operation) : Term(unary, int(operation)) {}
  Term(Binary operation) : Term(binary, int(operation)) {}
  static Term of(int number) { return {input, number}; }
  static Term number(double value) { return {constant, 0, value}; }
  bool operator==(const Term&) const = default;

  Kind kind;
  int index;
  double value;
};

/// Terms are bytes within words, since a GPU would move an array that it indexes out of its registers.
struct Formula {
  static constexpr int kTerms = 24, kInputs = 5, kConstants = 6, kDepth = 4;

  /// Nothing if it is past one of those limits.
  static std::optional<Formula> of(std::span<const Term> terms);
  static Formula of(std::initializer_list<Term> terms) { return of(std::span{terms.begin(), terms.size()}).value(); }

  /// Of term i, which may be one past the last.
  constexpr Term::Kind kind(int i) const { return Term::Kind(code(i) >> 5); }
  constexpr int index(int i) const { return code(i) & 31; }
  constexpr int code(int i) const {
    return int((i < 8 ? words[0] : i < 16 ? words[1] : i < 24 ? words[2] : 0) >> i % 8 * 8 & 255);
  }

  std::uint64_t words[kTerms / 8];
  double constants[kConstants];
};

/// out = the formula of some inputs, which have out's shape. It may be one of them.
struct MapCall {
  Formula formula;
  Type arithmetic;  ///< f32, f64 or i64
  std::array<ConstView, Formula::kInputs> inputs;
  View out;
};

void map_omp(const Launch& launch, const MapCall& call);
/// What the host runs in its place for f32 and f64, given `Launch::isa`.
void map_on_host(const Launch& launch, const MapCall& call);

/// Of one shape.
struct CopyCall {
  ConstView x;
  View out;
};

/// The arithmetic that converts one type to another with one rounding.
Type conversion_type(Type from, Type to);
void copy_omp(const Launch& launch, const ConstView& x, const View& out);

}  // namespace ferry
