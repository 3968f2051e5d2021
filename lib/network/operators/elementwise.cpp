#include <algorithm>
#include <cmath>
#include <numbers>

#include "lib/network/operators/site.hpp"
#include "lib/network/operators/spelt_norms.hpp"

namespace ferry::network {
namespace {

const Term kX = Term::of(0), kY = Term::of(1);
Term n(double value) { return Term::number(value); }

template <Unary kOperation>
Tensor of_one(Site& s) {
  return s.b.apply(kOperation, s[0]);
}

template <Binary kOperation>
Tensor of_all(Site& s) {
  Tensor result = s[0];
  for (std::size_t i = 1; i < s.in.size(); ++i) result = s.b.apply(kOperation, result, s[i]);
  return result;
}

template <Binary kOperation>
Tensor of_two(Site& s) {
  return s.b.apply(kOperation, s[0], s[1]);
}

template <Binary kOperation>
Tensor norm_or_binary(Site& s) {
  const auto norm = as_norm(s.b, kOperation, s[0], s[1]);
  return norm ? *norm : of_two<kOperation>(s);
}

Tensor formula(Site& s, std::vector<Term> terms) { return s.b.map(std::move(terms), {s.real(0)}); }

// Attention with no mask is exported with one of zeros.
Tensor lower_add(Site& s) {
  const Tensor mask = s.alike(1).distinct();
  const auto zeros = [&] { return std::ranges::count(s.b.values<double>(mask), 0.0) == mask.size(); };
  if (s.b.maker<op::Product>(s[0]) && s.b.is_constant(mask) && mask.size() <= kMostEntries && zeros())
    return s[0].broadcast(common_shape(s[0].shape, s[1].shape));
  return norm_or_binary<Binary::add>(s);
}

bool is_function_of(const Builder& b, const Tensor& y, Unary operation, const Tensor& x) {
  const Step* step = b.maker<op::Map>(y);
  return step && step->as<op::Map>()->is({kX, operation}) && step->in[0] == x && y.shape == x.shape;
}

Tensor lower_multiply(Site& s) {
  for (const int i : {0, 1})
    if (is_function_of(s.b, s[i], Unary::sigmoid, s[1 - i])) return s.b.apply(Unary::silu, s[1 - i]);
  return s.b.uniform(s[0]) ? s.b.apply(Binary::multiply, s[1], s[0]) : norm_or_binary<Binary::multiply>(s);
}

Tensor lower_power(Site& s) {
  const Tensor x = s[0].broadcast(common_shape(s[0].shape, s[1].shape));
  const auto exponent = s.b.uniform(s[1]);
  if (exponent == 2) return s.b.apply(Binary::multiply, x, x);
  if (exponent == 3) return s.b.map({kX, kX, Binary::multiply, kX, Binary::multiply}, {x});
  const Type type = is_integral(x.type) && !is_integral(s[1].type) ? Type::f64 : x.type;
  return s.b.cast(s.b.apply(Binary::power, s.b.cast(x, type), s.b.cast(s[1], type)), x.type);
}

// PyTorch guards a softmax so against rows that are masked whole. Ferry's gives them zeros already.
Tensor lower_where(Site& s) {
  if (s.b.maker<op::Softmax>(s[2]) && s.b.uniform(s[1]) == 0 && is_function_of(s.b, s[0], Unary::is_nan, s[2]))
    return s[2].broadcast(common_shape(s[2].shape, s[1].shape));
  return s.b.where(s[0], s[1], s[2]);
}

Tensor lower_clip(Site& s) {
  Tensor x = s[0];
  for (const auto& [name, input, operation] : {std::tuple{"min", 1, Binary::maximum}, {"max", 2, Binary::minimum}})
    if (s.has(name) || s.has(input))
      x = s.b.apply(operation, x, s.has(input) ? s.single(input) : s.b.scalar(x.type, s.number(name, 0)));
  return x;
}

Tensor lower_is_inf(Site& s) {
  const auto bound = [&](const char* name, double value) { return n(s.integer(name, 1) ? value : NAN); };
  return s.b.map({kX, bound("detect_negative", -HUGE_VAL), Binary::equal, kX, bound("detect_positive", HUGE_VAL),
                  Binary::equal, Binary::logical_or},
                 {s.real(0)}, Type::boolean);
}

Tensor lower_cast(Site& s) {
  const Type type = type_numbered(s.integer("to")).value();
  return s.b.cast(s.b.cast(s[0], type), held_type(type));
}

// ln(1 + excess), which for a large x is ln(2x). So nothing cancels or overflows.
Tensor inverse_hyperbolic(Builder& b, const Tensor& x, std::vector<Term> excess) {
  using enum Binary;
  return b.map({kX, n(0x1p30), less, kY, Unary::log1p, kX, Unary::log, n(std::numbers::ln2), add, Term::select},
               {x, b.map(std::move(excess), {x})});
}

Tensor lower_asinh(Site& s) {
  using enum Binary;
  const Tensor size =
      inverse_hyperbolic(s.b, s.b.apply(Unary::abs, s.real(0)),
                         {kX, kX, multiply, kX, kX, multiply, n(1), add, Unary::sqrt, n(1), add, divide, kX, add});
  return s.b.map({kX, Unary::sign, kY, multiply}, {s[0], size});
}

Tensor lower_acosh(Site& s) {
  using enum Binary;
  return inverse_hyperbolic(
      s.b, s.real(0), {kX, n(1), subtract, Unary::sqrt, kX, n(1), add, Unary::sqrt, multiply, kX, n(1), subtract, add});
}

// The halves of x keep the largest results finite.
std::vector<Term> hyperbolic_cosine() {
  return {kX,         Unary::abs,    n(0.5),     Binary::multiply, Unary::exp,       n(0.5),           Binary::multiply,
          kX,         Unary::abs,    n(0.5),     Binary::multiply, Unary::exp,       Binary::multiply, kX,
          Unary::abs, Unary::negate, Unary::exp, n(0.5),           Binary::multiply, Binary::add};
}

}  // namespace

std::span<const Operator> elementwise_operators() {
  using enum Unary;
  using enum Binary;
  static constexpr Operator kOperators[] = {
      {"Abs", of_one<abs>},
      {"Atan", of_one<atan>},
      {"Ceil", of_one<ceil>},
      {"Cos", of_one<cos>},
      {"Erf", of_one<erf>},
      {"Exp", of_one<exp>},
      {"Floor", of_one<floor>},
      {"HardSwish", of_one<hard_swish>},
      {"IsNaN", of_one<is_nan>},
      {"Neg", of_one<negate>},
      {"Not", of_one<logical_not>},
      {"Relu", of_one<relu>},
      {"Round", of_one<round>},
      {"Sigmoid", of_one<sigmoid>},
      {"Sign", of_one<sign>},
      {"Sin", of_one<sin>},
      {"Softplus", of_one<softplus>},
      {"Sqrt", of_one<sqrt>},
      {"Tan", of_one<tan>},
      {"Tanh", of_one<tanh>},
      {"Expm1", of_one<expm1>},
      {"Log1p", of_one<log1p>},
      {"Asinh", lower_asinh},
      {"Acosh", lower_acosh},
      {"Atanh", [](Site& s) { return formula(s, {kX, log1p, kX, negate, log1p, subtract, n(0.5), multiply}); }},
      {"Acos",
       [](Site& s) { return formula(s, {n(1), kX, subtract, n(1), kX, add, divide, sqrt, atan, n(2), multiply}); }},
      {"Asin",
       [](Site& s) { return formula(s, {kX, n(1), kX, subtract, n(1), kX, add, multiply, sqrt, divide, atan}); }},
      {"Cosh", [](Site& s) { return formula(s, hyperbolic_cosine()); }},
      {"Sinh", [](Site& s) { return s.b.map({kX, tanh, kY, multiply}, {s[0], formula(s, hyperbolic_cosine())}); }},
      {"Reciprocal", [](Site& s) { return formula(s, {n(1), kX, divide}); }},
      {"Softsign", [](Site& s) { return formula(s, {kX, kX, abs, n(1), add, divide}); }},
      {"Mish", [](Site& s) { return formula(s, {kX, kX, softplus, tanh, multiply}); }},
      {"Gelu", [](Site& s) { return formula(s, {kX, s.text("approximate", "none") == "tanh" ? gelu_tanh : gelu}); }, 1,
       1, "approximate=none|tanh"},
      {"Elu", [](Site& s) { return formula(s, {kX, elu, n(s.number("alpha", 1)), prelu}); }, 1, 1, "alpha"},
      {"Celu",
       [](Site& s) {
         return formula(s, {kX, n(0), maximum, kX, n(0), minimum, n(s.number("alpha", 1)), divide, elu,
                            n(s.number("alpha", 1)), multiply, add});
       },
       1, 1, "alpha"},
      {"Selu",
       [](Site& s) {
         return formula(s, {kX, elu, n(s.number("alpha", 1.6732632423543772)), prelu,
                            n(s.number("gamma", 1.0507009873554805)), multiply});
       },
       1, 1, "alpha gamma"},
      {"LeakyRelu", [](Site& s) { return formula(s, {kX, n(s.number("alpha", 0.01)), prelu}); }, 1, 1, "alpha"},
      {"HardSigmoid",
       [](Site& s) {
         return formula(s,
                        {kX, n(s.number("alpha", 0.2)), multiply, n(s.number("beta", 0.5)), add, relu, n(1), minimum});
       },
       1, 1, "alpha beta"},
      {"Swish", [](Site& s) { return formula(s, {kX, kX, n(s.number("alpha", 1)), multiply, sigmoid, multiply}); }, 1,
       1, "alpha"},
      {"ThresholdedRelu",
       [](Site& s) { return formula(s, {kX, n(s.number("alpha", 1)), Binary::greater, kX, n(0), Term::select}); }, 1, 1,
       "alpha"},
      {"IsInf", lower_is_inf, 1, 1, "detect_negative detect_positive"},
      {"Add", lower_add, 2},
      {"Sub", of_two<subtract>, 2},
      {"Mul", lower_multiply, 2},
      {"Div", norm_or_binary<divide>, 2},
      {"Pow", lower_power, 2},
      {"Mod", [](Site& s) { return s.b.apply(s.integer("fmod", 0) ? remainder : modulo, s[0], s[1]); }, 2, 1, "fmod"},
      {"PRelu", of_two<prelu>, 2},
      {"And", of_two<logical_and>, 2},
      {"Or", of_two<logical_or>, 2},
      {"Xor", of_two<not_equal>, 2},
      {"Equal", of_two<equal>, 2},
      {"Less", of_two<less>, 2},
      {"LessOrEqual", of_two<less_equal>, 2},
      {"Greater", of_two<Binary::greater>, 2},
      {"GreaterOrEqual", of_two<greater_equal>, 2},
      {"Max", of_all<maximum>, kManyPorts},
      {"Min", of_all<minimum>, kManyPorts},
      {"Sum", of_all<add>, kManyPorts},
      {"Mean", [](Site& s) { return s.b.apply(divide, of_all<add>(s), double(s.in.size())); }, kManyPorts},
      {"Where", lower_where, 3},
      {"Clip", lower_clip, 3, 1, "min max"},
      {"Cast", lower_cast, 1, 1, "to saturate round_mode"},
      {"CastLike", [](Site& s) { return s.b.cast(s[0], s[1].type); }, 2, 1, "saturate round_mode"},
      {"Identity", [](Site& s) { return s[0]; }},
      {"Dropout", [](Site& s) { return s.more = {s.b.scalar(Type::boolean, 1).broadcast(s[0].shape)}, s[0]; }, 2, 2,
       "ratio seed"},
  };
  return kOperators;
}

}  // namespace ferry::network
