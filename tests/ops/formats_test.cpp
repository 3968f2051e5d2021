#include <ferry/formats.hpp>

#include <algorithm>
#include <cmath>

#include "support/device.hpp"

namespace ferry::test {
namespace {

// Equal, counting NaN as equal to itself and telling -0 from 0.
bool identical(const Array& a, const Array& b) {
  return std::equal(a.values.begin(), a.values.end(), b.values.begin(), b.values.end(), [](double x, double y) {
    return std::isnan(x) ? std::isnan(y) : x == y && std::signbit(x) == std::signbit(y);
  });
}

Array every_code(Type type) {
  Array array{type, {1, Index{1} << 8 * size_of(type)}};
  for (Index code = 0; code < array.size(); ++code) array.values[code] = reference::decode(type, code);
  return array;
}

Array converted(Context& ctx, const Array& in, Type type, Index padding = 0) {
  const OnDevice out{ctx, Array{type, in.shape, 1.0}, padding};
  convert(ctx, OnDevice{ctx, in, padding}, out);
  return out.download();
}

Quantized quantized(Context& ctx, const Array& x, const Quantized& like, ScaleRule rule, Index padding = 0) {
  skip_on_vulkan("quantize");
  const OnDevice values{ctx, Array{like.values.type, x.shape, 1.0}, padding};
  const OnDevice scales{ctx, nans(like.scales.type, like.scales.shape), padding};
  quantize(ctx, OnDevice{ctx, x, padding}, values, scales, like.block, rule);
  return {values.download(), scales.download(), like.block};
}

}  // namespace

TEST_CASE("the reference knows the published codes", "[formats]") {
  CHECK(reference::decode(Type::bf16, 0x3F80) == 1);
  CHECK(reference::decode(Type::f16, 0x7BFF) == 65504);
  CHECK(reference::decode(Type::e4m3, 0x7E) == 448);
  CHECK(reference::decode(Type::e4m3, 0x01) == 0x1p-9);
  CHECK(reference::decode(Type::e4m3_fnuz, 0x40) == 1);
  CHECK(reference::decode(Type::e4m3_fnuz, 0xFF) == -240);
  CHECK(list({0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 9}, Type::e2m1x2).values ==
        std::vector<double>{0, 1, 1, 2, 2, 4, 4, 6});
  CHECK(list({0.5, -6}, Type::e2m1x2).bytes() == std::vector{std::byte{0xF1}});
}

TEST_CASE("convert widens every code exactly", "[formats]") {
  const Type type = GENERATE(Type::bf16, Type::f16, Type::e4m3, Type::e4m3_fnuz);
  CAPTURE(type);
  Context ctx = context();
  CHECK(identical(converted(ctx, every_code(type), Type::f32), every_code(type)));
}

TEST_CASE("convert rounds to nearest even, on and beside every tie", "[formats]") {
  const Type type = GENERATE(Type::bf16, Type::f16, Type::e4m3, Type::e4m3_fnuz);
  CAPTURE(type);
  const Array codes = every_code(type);
  std::vector<double> values{NAN, HUGE_VAL, -HUGE_VAL, 3.4e38, 65520, 65519, 464, 465, 1e-45, -1e-45, -0.0};
  for (Index i = 0; i + 1 < codes.size(); ++i) {
    const auto tie = float((codes.values[i] + codes.values[i + 1]) / 2);
    values.insert(values.end(), {codes.values[i], tie, std::nextafter(tie, 0.0f), std::nextafter(tie, 2 * tie)});
  }
  const Array in{Type::f32, {1, std::ssize(values)}, values};
  Context ctx = context();
  CHECK(identical(converted(ctx, in, type), Array{type, in.shape, in.values}));
}

TEST_CASE("convert follows row strides", "[formats]") {
  const Index columns = GENERATE(0, 5, 2056), padding = GENERATE(0, 3, 8);  // 2056 takes a second wave
  CAPTURE(columns, padding);
  Context ctx = context();
  const Array in = normal(Type::f32, {3, columns}, Seed{1});
  CHECK(identical(converted(ctx, in, Type::bf16, padding), Array{Type::bf16, in.shape, in.values}));
}

TEST_CASE("no negative value becomes the NaN of FNUZ", "[formats][edge]") {
  Context ctx = context();
  const OnDevice out{ctx, Array{Type::e4m3_fnuz, {1, 2}, 1.0}};
  convert(ctx, OnDevice{ctx, Array{Type::f32, {1, 2}, std::vector{-0.0, -1e-6}}}, out);
  CHECK(out.bytes() == std::vector<std::byte>(2));
}

TEST_CASE("quantize gives the reference's scales and codes, and dequantize their products", "[formats]") {
  struct Format {
    Type type;
    Block block;
    ScaleRule rule;
  };
  const Format format =
      GENERATE(Format{Type::e4m3, {128, 128}, ScaleRule::usual}, Format{Type::e4m3, {1, 128}, ScaleRule::round_up},
               Format{Type::e4m3_fnuz, {3, 16}, ScaleRule::usual}, Format{Type::e2m1x2, {1, 32}, ScaleRule::usual},
               Format{Type::e2m1x2, {1, 32}, ScaleRule::floor}, Format{Type::e2m1x2, {1, 32}, ScaleRule::round_up});
  const Type type = GENERATE(Type::f32, Type::bf16);
  CAPTURE(format.type, format.block.rows, format.rule, type);
  // Ragged in both directions for FP8; two waves a row for MXFP4.
  const Array x = normal(type, format.type == Type::e2m1x2 ? Shape{5, 2112} : Shape{131, 201}, Seed{2}, 3);
  const Quantized expected = reference::quantize(x, format.type, format.block, format.rule);
  Context ctx = context();

  const OnDevice out{ctx, nans(type, x.shape), 1};
  dequantize(ctx, WeightsOnDevice{ctx, expected, 2}, out);
  const Array products{Type::f32, x.shape, reference::dequantize(expected).values};
  CHECK(identical(out.download(), Array{type, x.shape, products.values}));

  const Quantized actual = quantized(ctx, x, expected, format.rule, 3);
  CHECK(identical(actual.scales, expected.scales));
  CHECK(identical(actual.values, expected.values));
}

TEST_CASE("the three MXFP4 rules part where they should", "[formats]") {
  skip_on_vulkan("quantize");
  Array x{Type::f32, {5, 32}};
  const double largest[] = {5, 6, 6.5, 7, 7.5};
  for (Index row = 0; row < 5; ++row) x.at(row, 9) = -largest[row];
  const Quantized like = reference::quantize(x, Type::e2m1x2, {1, 32});
  Context ctx = context();
  CHECK(quantized(ctx, x, like, ScaleRule::floor).scales.values == std::vector<double>{1, 1, 1, 1, 1});
  CHECK(quantized(ctx, x, like, ScaleRule::even).scales.values == std::vector<double>{1, 1, 1, 2, 2});
  CHECK(quantized(ctx, x, like, ScaleRule::round_up).scales.values == std::vector<double>{1, 1, 2, 2, 2});
}

TEST_CASE("the search finds the scale with the least error, weighted or not", "[formats]") {
  skip_on_vulkan("quantize");
  const bool weighted = GENERATE(false, true);
  const Array x = normal(GENERATE(Type::f32, Type::f16), {9, 2112}, Seed{3});
  Array importance{Type::f32, {2112}, 1.0};
  for (Index c = 0; weighted && c < 2112; ++c) importance.values[c] = c % 7 == 0 ? 4096 : double(c % 3);
  const Quantized floor = reference::quantize(x, Type::e2m1x2, {1, 32}, ScaleRule::floor);
  Context ctx = context();
  const OnDevice values{ctx, floor.values, 3}, scales{ctx, floor.scales, 1}, factors{ctx, importance};

  quantize(ctx, OnDevice{ctx, x, 5}, values, scales, {}, ScaleRule::least_error, weighted ? View{factors} : View{});

  const Array codes = values.download(), chosen = scales.download();
  Index wrong = 0, lower = 0, higher = 0;
  for (Index b = 0; b < chosen.size(); ++b) {
    const auto error = [&](double scale, bool plain = false) {
      double sum = 0;
      for (Index i = 32 * b; i < 32 * b + 32; ++i)
        sum += (plain ? 1 : importance.values[i % 2112]) *
               std::pow(x.values[i] - scale * reference::round_to(Type::e2m1x2, x.values[i] / scale), 2);
      return sum;
    };
    const double scale = chosen.values[b], usual = floor.scales.values[b];
    const double limit = 4 * std::min({error(usual / 2, true), error(usual, true), error(2 * usual, true)});
    const double slack = 1 + 0x1p-18;
    wrong += !(error(scale, true) <= limit * slack);
    for (int step = weighted ? -1 : -3; step <= 3; ++step)
      if (const double rival = std::ldexp(usual, step); error(rival, true) * slack <= limit)
        wrong += !(error(scale) <= error(rival) * slack);
    for (Index i = 32 * b; i < 32 * b + 32; ++i)
      wrong += codes.values[i] != reference::round_to(Type::e2m1x2, x.values[i] / scale);
    lower += scale<usual, higher += scale> usual;
  }
  CHECK(wrong == 0);
  CHECK((higher > 0 && (lower > 0 || !weighted)));
  CHECK_THROWS_WITH(quantize(ctx, OnDevice{ctx, x}, values, scales, {}, ScaleRule::even, factors), Says("least_error"));
  CHECK_THROWS_WITH(
      quantize(ctx, OnDevice{ctx, x}, values, scales, {}, ScaleRule::least_error, View{factors}.slice(0, 0, 32)),
      Says("importance"));
}

TEST_CASE("a huge weight is not halved for being idle in the calibration", "[formats][edge]") {
  skip_on_vulkan("quantize");
  Array x{Type::f32, {1, 32}, 0.25}, importance{Type::f32, {32}, 1.0};
  x.at(0, 7) = 6.5, importance.values[7] = 0;
  const Quantized like = reference::quantize(x, Type::e2m1x2, {1, 32});
  Context ctx = context();
  const OnDevice values{ctx, like.values}, scales{ctx, like.scales};
  quantize(ctx, OnDevice{ctx, x}, values, scales, {}, ScaleRule::least_error, OnDevice{ctx, importance});
  CHECK(scales.download().values[0] == 1);
}

TEST_CASE("blocks of zeros and of tiny values quantise cleanly", "[formats][edge]") {
  Array x{Type::bf16, {3, 128}};
  for (Index c = 0; c < 128; ++c) x.at(1, c) = 0x1p-120, x.at(2, c) = c % 2 ? 0 : 0x1p-126;
  const Type type = GENERATE(Type::e4m3, Type::e4m3_fnuz, Type::e2m1x2);
  const ScaleRule rule = GENERATE(ScaleRule::usual, ScaleRule::round_up);
  CAPTURE(type, rule);
  const bool fp4 = type == Type::e2m1x2;
  Context ctx = context();
  const Quantized actual = quantized(ctx, x, reference::quantize(x, type, {1, fp4 ? 32 : 128}), rule);
  const OnDevice out{ctx, nans(Type::f32, x.shape)};
  dequantize(ctx, WeightsOnDevice{ctx, actual}, out);
  CHECK(out.download().values == (fp4 ? x.values : std::vector<double>(x.size())));
}

TEST_CASE("a value that is not finite stays visible and spoils no other block", "[formats]") {
  Array x{Type::f32, {2, 32}, 1.0};
  const Quantized fp8 = reference::quantize(x, Type::e4m3, {1, 32}),
                  fp4 = reference::quantize(x, Type::e2m1x2, {1, 32});
  x.at(0, 3) = NAN, x.at(0, 4) = -HUGE_VAL;
  Context ctx = context();

  Quantized expected = fp8;
  expected.values.at(0, 3) = NAN, expected.values.at(0, 4) = -448;
  const Quantized actual = quantized(ctx, x, fp8, ScaleRule::usual);
  CHECK(identical(actual.values, expected.values));
  CHECK(identical(actual.scales, expected.scales));
  CHECK(identical(quantized(ctx, x, fp4, ScaleRule::usual).scales, list({NAN, 0.25}, Type::e8m0)));
}

}  // namespace ferry::test
