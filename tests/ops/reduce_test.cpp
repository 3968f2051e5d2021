#include <ferry/reduce.hpp>

#include <cmath>

#include "support/permuted.hpp"

namespace ferry::test {

constexpr Reduction kReductions[] = {Reduction::sum, Reduction::sum_of_squares, Reduction::max, Reduction::min,
                                     Reduction::max_abs};

TEST_CASE("reductions keep their bound", "[reduce]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16);
  const Index columns = GENERATE(0, 1, 65, 6199);  // the last is cut into parts
  skip_f64_on_vulkan(type);
  Array x = normal(type, {3, columns}, Seed{1});
  for (Index j = 0; j < columns; ++j) x.at(1, j) = -std::abs(x.at(1, j)), x.at(2, j) = std::abs(x.at(2, j));
  Context ctx = context();
  const OnDevice rows{ctx, x, 1}, out{ctx, nans(type == Type::f64 ? type : Type::f32, {3})};
  for (const Reduction reduction : kReductions) {
    CAPTURE(type, columns, reduction);
    reduce(ctx, reduction, rows, out);
    CHECK(worst_ratio(out.download(), reference::reduce(reduction, x)) <= 1);
  }
}

TEST_CASE("reductions over any dimensions keep their bound", "[reduce]") {
  skip_on_vulkan("reduce_over");
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16, Type::i32);
  const std::pair<Shape, Shape> forms[] = {
      {{3, 4, 70}, {3, 4, 1}},          {{3, 4, 70}, {1, 4, 70}}, {{5, 2, 3, 17}, {1, 2, 3, 1}}, {{2, 3}, {2, 3}},
      {{2, sized(9001, 4200)}, {1, 1}}, {{300, 3}, {1, 3}}};  // the last two are cut into parts
  Context ctx = context();
  for (const auto& [shape, kept] : forms)
    for (int number = 0; number <= int(Reduction::product); ++number) {
      const auto reduction = Reduction(number);
      CAPTURE(type, shape[0], kept[0], number);
      Array x = type == Type::i32 ? integers(shape, Seed{1}, -9, 10) : normal(type, shape, Seed{1});
      for (Index i = 0; i < x.size() && reduction == Reduction::product; ++i)
        if (i > 5) x.values[i] = x.values[i] < 0 ? -1 : 1;
      const OnDevice out{ctx, Array{type, kept, 77.0}};
      reduce_over(ctx, reduction, Permuted{ctx, x, 0, number % 2}, out);
      CHECK(worst_ratio(out.download(), reference::reduce_over(reduction, x, kept)) <= 1);
    }
  const OnDevice rows{ctx, Array{Type::f32, {2, 2}, {1, 2, NAN, 3}}}, two{ctx, Array{Type::f32, {2}}};
  reduce(ctx, Reduction::mean, rows, two);
  CHECK(two.download().values[0] == 1.5);
  reduce_over(ctx, Reduction::min, rows, two.reshape({1, 2}));
  CHECK(std::isnan(two.download().values[0]));
  reduce_over(ctx, Reduction::product, rows.slice(0, 0, 0), two.reshape({1, 2}));
  CHECK(two.download().values == std::vector<double>{1, 1});
  CHECK_THROWS_WITH(reduce_over(ctx, Reduction::sum, rows, two), Says("out has shape [2]; expected [2, 2]"));
}

TEST_CASE("a NaN makes its own row's reduction NaN", "[reduce][edge]") {
  const Type type = GENERATE(Type::f64, Type::f32);
  skip_f64_on_vulkan(type);
  Array x = normal(type, {3, 4200}, Seed{1});
  x.at(0, 0) = x.at(2, 4100) = NAN;
  Context ctx = context();
  const OnDevice rows{ctx, x}, out{ctx, Array{type, {3}}};
  for (const Reduction reduction : kReductions) {
    reduce(ctx, reduction, rows, out);
    for (const Index row : {0, 1, 2}) CHECK(std::isnan(out.download().values[row]) == (row != 1));
  }
}

TEST_CASE("softmax keeps its bound, far from 0 and with masked entries", "[reduce]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16);
  const Index columns = GENERATE(1, 63, 301);
  CAPTURE(type, columns);
  skip_f64_on_vulkan(type);
  Array x = normal(type, {4, columns}, Seed{1}, 3);
  for (Index j = 0; j < columns; ++j) {
    x.at(1, j) = reference::round_to(type, x.at(1, j) + 1000);
    x.at(3, j) = -HUGE_VAL;
    if (j % 2 == 1) x.at(2, j) = -HUGE_VAL;
  }
  Context ctx = context();
  const OnDevice in_place{ctx, x, 3};
  softmax(ctx, in_place, in_place);
  CHECK(worst_ratio(in_place.download(), reference::softmax(x)) <= 1);
}

TEST_CASE("a NaN or +infinity makes its row's softmax NaN", "[reduce][edge]") {
  Context ctx = context();
  const OnDevice x{ctx, Array{Type::f32, {3, 2}, {NAN, 1, 1, HUGE_VAL, 2, 2}}};
  softmax(ctx, x, x);
  const std::vector<double> result = x.download().values;
  for (const int i : {0, 1, 2, 3}) CHECK(std::isnan(result[i]));
  CHECK(result[5] == 0.5);
}

}  // namespace ferry::test
