#include <ferry/arithmetic.hpp>

#include <cmath>

#include "support/permuted.hpp"

namespace ferry::test {

TEST_CASE("each unary function keeps its bound from tiny arguments to large ones, and keeps NaN", "[arithmetic]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16);
  Context ctx = context();
  for (int number = 0; number <= int(Unary::logical_not); ++number) {
    const auto operation = Unary(number);
    CAPTURE(type, number);
    Array x = normal(type, {sized(1301, 101)}, Seed{1});
    for (Index i = 0; i < x.size(); ++i) {
      const double v = std::clamp(x.values[i] * std::array{1e-6, 0.3, 1.0, 3.0, 30.0}[i % 5], -85.0, 88.5);
      x.values[i] = reference::round_to(type, i < 8 ? double(i) - 3.5 : v);
      if (operation == Unary::sqrt || operation == Unary::log || operation == Unary::log1p)
        x.values[i] = std::abs(x.values[i]);
    }
    const Type to = operation >= Unary::is_nan ? Type::boolean : type;
    const OnDevice out{ctx, Array{to, x.shape, 1.0}};
    unary(ctx, operation, OnDevice{ctx, x}, out);
    CHECK(worst_ratio(out.download(), reference::unary(operation, x)) <= 1);
    unary(ctx, operation, OnDevice{ctx, nans(type, {1})}, out);
    const double of_nan = out.download().values[0];
    CHECK((to == type ? std::isnan(of_nan) : of_nan == (operation == Unary::is_nan)));
  }
}

TEST_CASE("unary functions have their limits at the infinities", "[arithmetic][edge]") {
  const Type type = GENERATE(Type::f64, Type::f32);
  const double inf = HUGE_VAL;
  Context ctx = context();
  const OnDevice x{ctx, list({-inf, -1e4, 1e4, inf}, type)}, out{ctx, nans(type, {4})};
  const std::pair<Unary, std::vector<double>> cases[] = {
      {Unary::exp, {0, 0, inf, inf}},   {Unary::sigmoid, {0, 0, 1, 1}}, {Unary::softplus, {0, 0, 1e4, inf}},
      {Unary::elu, {-1, -1, 1e4, inf}}, {Unary::erf, {-1, -1, 1, 1}},   {Unary::hard_swish, {0, 0, 1e4, inf}}};
  for (const auto& [operation, expected] : cases) {
    unary(ctx, operation, x, out);
    CHECK(out.download().values == expected);
  }
}

TEST_CASE("each binary function keeps its bound under broadcasting and any strides", "[arithmetic]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16, Type::i32, Type::i64);
  const struct {
    Shape a, b, out;
    int turned;
  } forms[] = {{{3, 1, 37}, {5, 1}, {3, 5, 37}, 0}, {{2, 17, 3}, {3}, {2, 17, 3}, 2}};
  Context ctx = context();
  for (const auto& form : forms)
    for (int number = 0; number <= int(Binary::logical_or); ++number) {
      const auto operation = Binary(number);
      CAPTURE(type, number, form.turned);
      Array a = integers(form.a, Seed{1}, -9, 10), b = integers(form.b, Seed{2}, -4, 5);
      a.type = b.type = type;
      if (type != Type::i32 && type != Type::i64)
        for (Array* array : {&a, &b})
          for (double& v : array->values)
            v = reference::round_to(type,
                                    array == &a && operation == Binary::power ? 0.1 + std::abs(v) : 0.3 + 0.7 * v);
      const Permuted out{ctx, Array{operation >= Binary::equal ? Type::boolean : type, form.out}, 0, form.turned / 2};
      binary(ctx, operation, Permuted{ctx, a, 0, form.turned}, OnDevice{ctx, b}, out);
      CHECK(worst_ratio(out.download(), reference::binary(operation, a, b, form.out)) <= 1);
    }
}

TEST_CASE("where chooses without arithmetic, in place, and extremes keep NaN", "[arithmetic]") {
  Context ctx = context();
  const OnDevice a{ctx, Array{Type::f32, {2, 2}, {NAN, 1, NAN, 3}}}, seven{ctx, list({7}, Type::f32)},
      out{ctx, Array{Type::f32, {2, 2}}};
  for (const Binary operation : {Binary::maximum, Binary::minimum})
    for (const bool first : {true, false}) {
      binary(ctx, operation, first ? a : seven, first ? seven : a, out);
      CHECK(std::isnan(out.download().values[0]));
    }
  where(ctx, OnDevice{ctx, list({0, 1}, Type::boolean)}, a, seven, a);
  CHECK(a.download().values == std::vector<double>{7, 1, 7, 3});
}

TEST_CASE("copy goes between any two types and orders, with one rounding", "[arithmetic]") {
  constexpr Type kAll[] = {Type::f64,       Type::f32, Type::bf16, Type::f16,    Type::e4m3,
                           Type::e4m3_fnuz, Type::i32, Type::i64,  Type::boolean};
  const auto is_whole = [](Type type) { return type == Type::i32 || type == Type::i64; };
  Context ctx = context();
  for (const Type from : kAll)
    for (const Type to : kAll) {
      CAPTURE(from, to);
      Array x = normal(from, {2, 3, 1, 2, 2, 5}, Seed{1}, 100);
      // Through f32, the first two would become ties.
      x.values[0] = reference::round_to(from, 1 + 0x1p-8 + 0x1p-40),
      x.values[1] = reference::round_to(from, 1 + 0x1p-11 + 0x1p-40), x.values[2] = 0;
      for (double& v : x.values) v = is_whole(from) ? std::trunc(v) : v;
      std::vector<double> expected = x.values;
      for (double& v : expected) v = is_whole(to) ? std::trunc(v) : reference::round_to(to, v);
      const Permuted out{ctx, Array{to, x.shape}, 0, 3};
      copy(ctx, Permuted{ctx, x, 1, 5}, out);
      CHECK(out.download().values == expected);
    }
  // No two of its dimensions follow one another in both arrays.
  const Array deep = normal(Type::f32, {2, 3, 2, 3, 2, 3, 2}, Seed{3});
  const OnDevice stored{ctx, deep}, back{ctx, nans(Type::f32, deep.shape)}, between{ctx, nans(Type::f32, deep.shape)};
  const View reversed = between.transpose(0, 6).transpose(1, 5).transpose(2, 4);
  copy(ctx, stored, reversed), copy(ctx, reversed, back);
  CHECK(back.download().values == deep.values);
  const Array wide = normal(Type::f32, {sized(70, 18), sized(150, 80)}, Seed{2});
  const OnDevice turned{ctx, nans(Type::f32, wide.shape)}, limits{ctx, Array{Type::i32, {3}}};
  copy(ctx, Permuted{ctx, wide, 0, 1}, turned);
  CHECK(turned.download().values == wide.values);
  copy(ctx, OnDevice{ctx, list({1e30, -1e30, NAN}, Type::f32)}, limits);
  CHECK(limits.download().values == std::vector<double>{INT32_MAX, INT32_MIN, 0});
}

TEST_CASE("arithmetic rejects what its contracts forbid", "[arithmetic][arguments]") {
  Context ctx = context();
  const OnDevice x{ctx, Array{Type::f32, {2, 3}}}, pair{ctx, Array{Type::f32, {2}}},
      whole{ctx, Array{Type::i32, {2, 3}}};
  CHECK_THROWS_WITH(binary(ctx, Binary::add, x, pair, x),
                    Says("b has shape [2], which does not broadcast to out's [2, 3]"));
  CHECK_THROWS_WITH(binary(ctx, Binary::add, x, whole, x), Says("b is i32; expected f32"));
  CHECK_THROWS_WITH(binary(ctx, Binary::less, x, x, x), Says("out is f32; expected boolean"));
  CHECK_THROWS_WITH(binary(ctx, Binary::add, x, x[0], x), Says("out overlaps b"));
  CHECK_THROWS_WITH(unary(ctx, Unary::exp, whole, whole), Says("x is i32"));
  CHECK_THROWS_WITH(where(ctx, whole, x, x, x), Says("condition is i32"));
  CHECK_THROWS_WITH(copy(ctx, {}, x), Says("copy: x is missing"));
}

}  // namespace ferry::test
