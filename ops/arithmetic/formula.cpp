#include "ops/arithmetic/formula.hpp"

#include <bit>

#include "ops/common/elements.hpp"

namespace ferry {

std::optional<Formula> Formula::of(std::span<const Term> terms) {
  if (terms.size() > kTerms) return std::nullopt;
  Formula formula{};
  int depth = 0, constants = 0, place = 0;
  for (Term term : terms) {
    depth += term.kind <= Term::constant ? 1 : Term::unary - term.kind;
    if (depth > kDepth || (term.kind == Term::input && term.index >= kInputs)) return std::nullopt;
    if (term.kind == Term::constant) {
      const auto bits = [](double value) { return std::bit_cast<std::uint64_t>(value); };
      for (term.index = 0; term.index < constants && bits(formula.constants[term.index]) != bits(term.value);)
        ++term.index;
      if (term.index == kConstants) return std::nullopt;
      formula.constants[term.index] = term.value, constants = greater(constants, term.index + 1);
    }
    formula.words[place / 8] |= std::uint64_t(term.kind << 5 | term.index) << place % 8 * 8;
    ++place;
  }
  return formula;
}

Type conversion_type(Type from, Type to) {
  if (from == Type::boolean) return arithmetic_type(to);
  return is_integral(from) && !is_integral(to) ? Type::f64 : arithmetic_type(from);
}

void copy_omp(const Launch& launch, const ConstView& x, const View& out) {
  map_omp(launch, {Formula::of({Term::of(0)}), conversion_type(x.type(), out.type()), {x}, out});
}

}  // namespace ferry
