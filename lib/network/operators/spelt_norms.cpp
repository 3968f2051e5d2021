#include "lib/network/operators/spelt_norms.hpp"

#include <algorithm>
#include <cmath>

namespace ferry::network {
namespace {

const Term kOperand = Term::of(0);

// The map that makes `t` with these terms, of which a constant matches any.
const Step* made_by(const Builder& b, const Tensor& t, std::initializer_list<Term> terms) {
  const Step* step = b.maker<op::Map>(t);
  const auto alike = [](const Term& own, const Term& wanted) {
    return own.kind == wanted.kind && own.index == wanted.index;
  };
  return step && std::ranges::equal(step->as<op::Map>()->terms, terms, alike) ? step : nullptr;
}

bool reduces_rows(const Builder& b, const Tensor& t, Reduction reduction, const Tensor& x) {
  const Step* step = b.maker<op::Reduce>(t);
  return step && step->as<op::Reduce>()->reduction == reduction && step->in[0] == x && step->out[0].shape == t.shape &&
         t.shape == spliced(x.shape, x.rank() - 1, 1, {1});
}

Tensor norm(Builder& b, const Tensor& x, double eps, const Tensor& gain, const Tensor& bias) {
  const auto vector = [&](const Tensor& t) {
    return t ? b.with_runs(b.reshape(t, {t.size()}).broadcast({x.last()})) : t;
  };
  const Tensor rows = b.with_runs(b.matrix(x, x.rank() - 1));
  return b.reshape(b.compute(op::Norm{eps}, {rows, vector(gain), vector(bias)}, x.type, rows.shape), x.shape);
}

// x / sqrt(mean(x^2) + eps), where x may have had its mean taken off.
std::optional<Tensor> as_quotient(Builder& b, const Tensor& x, const Tensor& divisor) {
  const Step* root = made_by(b, divisor, {kOperand, Unary::sqrt});
  const Step* sum = root ? made_by(b, root->in[0], {kOperand, Term::constant, Binary::add}) : nullptr;
  const Step* mean = sum ? made_by(b, sum->in[0], {kOperand, Term::constant, Binary::divide}) : nullptr;
  if (!mean || divisor.shape != mean->in[0].shape || !reduces_rows(b, mean->in[0], Reduction::sum_of_squares, x))
    return std::nullopt;
  const double eps = sum->as<op::Map>()->terms[1].value;
  if (mean->as<op::Map>()->terms[1].value != double(x.last()) || !std::isnormal(float(eps)) || eps < 0)
    return std::nullopt;
  const Step* centring = made_by(b, x, {kOperand, Term::of(1), Binary::subtract});
  const bool centred = centring && centring->in[0].shape == x.shape &&
                       reduces_rows(b, centring->in[1].distinct(), Reduction::mean, centring->in[0]);
  return norm(b, centred ? Tensor{centring->in[0]} : x, eps, b.scalar(x.type, 1),
              centred ? b.scalar(x.type, 0) : Tensor{});
}

std::optional<Tensor> with_vector(Builder& b, Binary operation, const Tensor& normed, const Tensor& vector) {
  const Step* found = b.maker<op::Norm>(normed);
  if (!found || vector.rank() != 1 || vector.size() != normed.last() || found->out[0].last() != normed.last() ||
      !b.is_constant(vector))
    return std::nullopt;
  const Step step = *found;
  const auto is_all = [&](const Tensor& t, double value) {
    return b.is_constant(t) && std::ranges::count(b.values<double>(t), value) == t.size();
  };
  const bool scales = operation == Binary::multiply, unbiased = step.in[2] ? is_all(step.in[2], 0) : scales;
  if (!unbiased || (scales && !is_all(step.in[1], 1))) return std::nullopt;
  return b.reshape(
      norm(b, step.in[0], step.as<op::Norm>()->eps, scales ? vector : step.in[1], scales ? step.in[2] : vector),
      normed.shape);
}

}  // namespace

std::optional<Tensor> as_norm(Builder& builder, Binary operation, const Tensor& a, const Tensor& b) {
  if (a.type != b.type || is_integral(a.type) || a.rank() == 0 || b.rank() == 0) return std::nullopt;
  if (operation == Binary::divide) return as_quotient(builder, a, b);
  const Step* inverse =
      operation == Binary::multiply ? made_by(builder, b, {Term::constant, kOperand, Binary::divide}) : nullptr;
  if (inverse && inverse->as<op::Map>()->terms[0].value == 1 && inverse->in[0].shape == b.shape)
    return as_quotient(builder, a, Tensor{inverse->in[0]});
  const auto result = with_vector(builder, operation, a, b);
  return result ? result : with_vector(builder, operation, b, a);
}

}  // namespace ferry::network
