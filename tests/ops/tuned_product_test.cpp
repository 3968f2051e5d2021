// The cases that reach each main loop of the tuned product. Programs with no tuned kernel leave out the tag [tuned].
#include <ferry/fused.hpp>
#include <ferry/linear.hpp>
#include <ferry/moe.hpp>

#include <algorithm>
#include <cmath>

#include "support/device.hpp"

namespace ferry::test {
namespace {

struct Formats {
  Type weights;
  Activations activations;
  bool fp8() const { return activations == Activations::fp8; }
};

auto tuned_formats() {
  return Catch::Generators::values<Formats>({{Type::bf16, Activations::wide},
                                             {Type::e4m3, Activations::wide},
                                             {Type::e2m1x2, Activations::wide},
                                             {Type::e4m3, Activations::fp8},
                                             {Type::e2m1x2, Activations::fp8}});
}

// Powers of two and zeros, times a factor for each row. Either kind of FP8 holds them, so rounding hides no fault.
Array exact_in_fp8(Index tokens, Index columns) {
  Array x = integers({tokens, columns}, Seed{1}, -4, 5);
  x.type = Type::bf16;
  for (Index i = 0; i < x.size(); ++i)
    x.values[i] = std::copysign(x.values[i] == 0 ? 0 : std::exp2(std::abs(x.values[i]) - 5), x.values[i]) *
                  double(1 + i / columns % 7);
  return x;
}

// Hopper sums FP8 products in fewer bits than fp32.
double allowance(const Formats& formats, Index columns) { return formats.fp8() ? 0x1p12 / double(columns + 8) : 1; }

void check_grouped(Context& ctx, const Formats& formats, const std::vector<Index>& members, Index rows, Index columns) {
  std::vector<double> sorted;  // the last group has no matrix
  for (std::size_t group = 0; group < members.size(); ++group)
    sorted.insert(sorted.end(), members[group], double(group));
  const Index tokens = std::ssize(sorted), count = std::ssize(members) - 1;
  Array groups{Type::i32, {tokens}, shuffled(tokens, Seed{3})};
  for (double& group : groups.values) group = sorted[Index(group)];
  const Array x = exact_in_fp8(tokens, columns);
  const Quantized w = weights(formats.weights, {count, rows, columns}, Seed{2}, {8, 128});
  const Array wide = reference::dequantize(w);
  reference::Bounded expected;
  for (Index t = 0; t < tokens; ++t) {
    const auto group = Index(groups.values[t]);
    expected.append(group < count ? reference::linear(x[t], wide[group]) : reference::Bounded{rows});
  }

  const OnDevice out{ctx, nans(Type::bf16, {tokens, rows}), 8}, input{ctx, x, 8}, chosen{ctx, groups};
  const WeightsOnDevice matrices{ctx, w, 16};
  grouped_linear(ctx, input, chosen, matrices, out);
  CHECK(worst_ratio(out.download(), expected) <= allowance(formats, columns));
  const std::vector<std::byte> first = out.bytes();
  grouped_linear(ctx, input, chosen, matrices, out);
  CHECK((out.bytes() == first));
}

}  // namespace

TEST_CASE("the tuned linear keeps its error bound with each tile", "[linear][tuned]") {
  const Formats formats = GENERATE(tuned_formats());
  struct Sizes {
    Index tokens, rows, columns;
  };
  // A narrow tile: with ragged rows and stages; with split columns. A wide one, split too. Several tiles: of rows that
  // warpgroups take, and of rows that they decline.
  const Sizes sizes = GENERATE(Sizes{1, 131, 288}, Sizes{16, 9, 1568}, Sizes{17, 19, 800},
                               Sizes{67, sized(264, 8), 256}, Sizes{sized(300, 65), 5, 96});
  const Type out_type = sizes.tokens % 2 == sizes.rows % 2 ? Type::bf16 : Type::f32;
  CAPTURE(formats.weights, formats.fp8(), sizes.tokens, sizes.rows, sizes.columns);
  Context ctx = context();
  choose_tuned(ctx, formats.activations);
  const Array x = exact_in_fp8(sizes.tokens, sizes.columns);
  const Quantized w =
      weights(formats.weights, {sizes.rows, sizes.columns}, Seed{2}, {24, sizes.tokens == 16 ? 512 : 128});
  const OnDevice out{ctx, nans(out_type, {sizes.tokens, sizes.rows}), 8};

  linear(ctx, OnDevice{ctx, x, 8}, WeightsOnDevice{ctx, w, 16}, out);

  CHECK(ctx.last_kernel().fp8_activations == formats.fp8());
  CHECK(worst_ratio(out.download(), reference::linear(x, reference::dequantize(w))) <=
        allowance(formats, sizes.columns));
}

TEST_CASE("one token on large bf16 matrices keeps the bound, alone and gated", "[linear][tuned]") {
  Context ctx = context();
  require_tuned(ctx);
  const Index rows = 16 * ctx.info().compute_units + 8, columns = 2056;
  const Array x = normal(Type::bf16, {1, columns}, Seed{1}, 0.02), gate = normal(Type::bf16, {rows, columns}, Seed{2});
  const OnDevice input{ctx, x}, first{ctx, gate, 8}, odd{ctx, nans(Type::f32, {1, rows})};
  linear(ctx, input, {first.slice(0, 0, rows - 1)}, odd.slice(1, 0, rows - 1));
  CHECK(std::isnan(odd.download().values.back()));
  linear(ctx, input, {first.slice(0, rows - 1, 1)}, odd.slice(1, rows - 1, 1));
  CHECK(worst_ratio(odd.download(), reference::linear(x, gate)) <= 1);

  const Array up = normal(Type::bf16, {rows, columns}, Seed{3}), down = normal(Type::bf16, {columns, rows}, Seed{4});
  const OnDevice second{ctx, up}, third{ctx, down}, out{ctx, nans(Type::bf16, {1, columns})};
  mlp(ctx, input, {{first}, {second}, {third}}, out);
  CHECK(reference::worst_row_error(out.download(), reference::expert(x, gate, up, down)) <= 0x1p-7);
}

TEST_CASE("one token on long rows of any format keeps the bound, grouped and through experts", "[linear][tuned]") {
  const Type type = GENERATE(Type::bf16, Type::e4m3, Type::e2m1x2);
  CAPTURE(type);
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  for (const std::vector<Index>& members : {std::vector<Index>{0, 1, 0}, {0, 0, 1}})  // the second has no matrix
    check_grouped(ctx, {type, Activations::wide}, members, 19, 2336);

  const Index hidden = 1056, inner = 32;
  const Quantized gate = weights(type, {2, inner, hidden}, Seed{1}, {8, 128}),
                  up = weights(type, {2, inner, hidden}, Seed{2}, {16, 256});
  const Quantized down = weights(type, {2, hidden, inner}, Seed{3});
  const Array x = normal(Type::bf16, {1, hidden}, Seed{4}), ids{Type::i32, {1, 2}, std::vector<double>{1, 0}};
  const WeightsOnDevice first{ctx, gate}, second{ctx, up}, third{ctx, down};
  const OnDevice out{ctx, nans(Type::bf16, {1, 2, hidden})};
  experts(ctx, OnDevice{ctx, x}, OnDevice{ctx, ids}, {first, second, third}, out);
  for (Index i = 0; i < 2; ++i) {
    const auto matrix = [&](const Quantized& stack) { return reference::dequantize(stack)[1 - i]; };
    CHECK(reference::worst_row_error(out.download()[0][i],
                                     reference::expert(x, matrix(gate), matrix(up), matrix(down))) <= 0x1p-7);
  }
}

TEST_CASE("the tuned grouped product takes groups of every size", "[linear][tuned][heavy]") {
  const Formats formats = GENERATE(tuned_formats());
  CAPTURE(formats.weights, formats.fp8());
  Context ctx = context();
  choose_tuned(ctx, formats.activations);
  check_grouped(ctx, formats, {1, 0, 17, 2, 1, 3, 0, 0, 1, 4}, 8, 128);
  if (is_emulated()) return check_grouped(ctx, formats, {70, 3}, 8, 128);
  check_grouped(ctx, formats, {20, 50, 0, 90, 128, 129, 160, 161, 1, 333, 40}, 264, 1152);
  // More items than a GPU holds: of few tokens with one, an odd and an even number of stages, and of streaming.
  for (const Index columns : {256, 1280, 1024, 288})
    check_grouped(ctx, formats, std::vector<Index>(601, columns == 256 ? 14 : 2), 8, columns);
  check_grouped(ctx, formats, {30, 9, 16, 17, 40, 8, 1, 0, 33}, 136, 768);
}

TEST_CASE("the tuned batched product takes heads as its batch", "[linear][tuned]") {
  const Type type = GENERATE(Type::bf16, Type::e4m3, Type::e2m1x2);
  const Index tokens = GENERATE(1, sized(170, 17)), heads = 3, rows = 24, columns = 192;
  CAPTURE(type, tokens);
  Context ctx = context();
  choose_tuned(ctx, Activations::automatic);
  const Array x = normal(Type::bf16, {tokens, heads, columns}, Seed{1});
  const Quantized w = weights(type, {heads, rows, columns}, Seed{2});
  const OnDevice out{ctx, nans(Type::bf16, {tokens, heads, rows}), 8};
  batched_linear(ctx, OnDevice{ctx, x, 8}.transpose(0, 1), WeightsOnDevice{ctx, w}, out.transpose(0, 1));

  const Array wide = reference::dequantize(w);
  reference::Bounded expected;
  for (Index i = 0; i < tokens * heads; ++i)
    expected.append(reference::linear(x[i / heads][i % heads], wide[i % heads]));
  CHECK(worst_ratio(out.download(), expected) <= 1);
}

TEST_CASE("the tuned batched product takes an x whose rows are all one", "[linear][tuned][edge]") {
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const Index tokens = sized(40, 3);
  const Array x = normal(Type::bf16, {1, 64}, Seed{1}), w = normal(Type::bf16, {2, 16, 64}, Seed{2});
  const OnDevice input{ctx, x}, out{ctx, nans(Type::f32, {2, tokens, 16})};
  batched_linear(ctx, {input.data(), Type::bf16, {2, tokens, 64}, {0, 0, 1}}, {OnDevice{ctx, w}}, out);
  reference::Bounded expected;
  for (Index i = 0; i < 2 * tokens; ++i) expected.append(reference::linear(x, w[i / tokens]));
  CHECK(worst_ratio(out.download(), expected) <= 1);
}

TEST_CASE("the tuned products need no more workspace than their contracts say", "[linear][tuned]") {
  const Formats formats = GENERATE(tuned_formats());
  Context ctx = context();
  choose_tuned(ctx, formats.activations);
  const auto stack = [&](Index count, Index rows, Index columns) -> Weights {
    const bool fp4 = formats.weights == Type::e2m1x2;
    const ConstView values{nullptr, formats.weights, {count, rows, fp4 ? columns / 2 : columns}};
    if (formats.weights == Type::bf16) return {values};
    return {values,
            {nullptr, fp4 ? Type::e8m0 : Type::f32, {count, rows, columns / (fp4 ? 32 : 128)}},
            Block{1, fp4 ? 32 : 128}};
  };
  for (const Index tokens : {1, 7, 64, 5000, 100000})
    for (const Index count : {1, 257, 4095}) {
      CAPTURE(formats.weights, formats.fp8(), tokens, count);
      const Index hidden = 6144, inner = 256, k = 8;
      const ConstView x{nullptr, Type::bf16, {tokens, hidden}};
      const Weights up = stack(count, inner, hidden);
      CHECK(ctx.workspace_for([&] {
        grouped_linear(ctx, x, {nullptr, Type::i32, {tokens}}, up, {nullptr, Type::bf16, {tokens, inner}});
      }) <= 2 * (hidden + 6) * tokens + 1024 * count + (9 << 20));
      CHECK(ctx.workspace_for([&] {
        experts(ctx, x, {nullptr, Type::i32, {tokens, k}}, {up, up, stack(count, hidden, inner)},
                {nullptr, Type::bf16, {tokens, k, hidden}});
      }) <= (4 * (inner + 3) * k + 2 * (hidden + 2)) * tokens + 1024 * count + (17 << 20));
    }
}

TEST_CASE("the tuned linear reads every finite code exactly, under scales 2^14 apart", "[linear][tuned][edge]") {
  const Formats formats = GENERATE(tuned_formats());
  const Index tokens = GENERATE(16, 128);
  CAPTURE(formats.weights, formats.fp8(), tokens);
  if (formats.weights == Type::bf16) return;  // which has no codes
  if (tokens > 16) skip_if_emulated();
  Context ctx = context();
  choose_tuned(ctx, formats.activations);
  const bool fp4 = formats.weights == Type::e2m1x2;
  Quantized w = weights(formats.weights, {16, 128}, Seed{1});
  for (Index i = 0; i < w.values.size(); ++i) {
    const double value = reference::decode(formats.weights, fp4 ? (i / 8 + i / 128) % 16 : i / 8);
    w.values.values[i] = std::isfinite(value) ? value : 0;
  }
  for (Index i = 0; i < w.scales.size(); ++i) w.scales.values[i] = std::ldexp(1, int(-(i * 5 % 15) + i / 32 * 20));
  if (fp4) {  // a block of zeros with a huge scale must not drown its neighbours
    std::fill_n(w.values.values.begin(), 32, -0.0);
    w.scales.values[0] = 0x1p40;
  }
  Array picks{Type::bf16, {tokens, 128}};
  for (Index t = 0; t < tokens; ++t) picks.at(t, t * 8 % 128 + (t + t / 16) % 8) = 1;
  const OnDevice out{ctx, nans(Type::bf16, {tokens, 16})};
  linear(ctx, OnDevice{ctx, picks}, WeightsOnDevice{ctx, w}, out);
  CHECK(out.download().values == reference::linear(picks, reference::dequantize(w)).values);
}

TEST_CASE("the tuned linear takes FP8 scales of any size and sign along a row", "[linear][tuned][edge]") {
  const Index tokens = GENERATE(5, sized(200, 33)), rows = 64, columns = 1024;
  CAPTURE(tokens);
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const Array x = exact_in_fp8(tokens, columns);
  Quantized w = weights(Type::e4m3, {rows, columns}, Seed{2}, {8, 128});
  const double sizes[] = {1, 0x1p-100, 0x1p100, 0x1p9, 1, -1, 0x1p-60, 0x1p40};
  const double changes[] = {1.1, 0, 0.77, -1.9, 0x1p-9, 3.3, 0, 0x1p11, 1.3};
  for (Index i = 0; i < w.scales.size(); ++i) w.scales.values[i] = float(sizes[i / 8] * changes[i % 9]);
  const OnDevice out{ctx, nans(Type::f32, {tokens, rows})};
  linear(ctx, OnDevice{ctx, x}, WeightsOnDevice{ctx, w}, out);

  const Array result = out.download(), wide = reference::dequantize(w);
  for (Index t = 0; t < tokens; t += 1 + tokens / 20) CHECK(worst_ratio(result[t], reference::linear(x[t], wide)) <= 1);
}

TEST_CASE("FP8 activations keep their error, and a NaN or infinity keeps to its token", "[linear][tuned][edge]") {
  const Type type = GENERATE(Type::e4m3, Type::e2m1x2);
  Context ctx = context();
  choose_tuned(ctx, Activations::fp8);
  Array x = normal(Type::bf16, {6, 256}, Seed{1});
  for (Index c = 0; c < 256; ++c) x.at(0, c) *= 0x1p-100, x.at(1, c) *= 0x1p100, x.at(2, c) = 0;
  x.at(3, 9) = -0x1p-40;  // which must not become FNUZ's NaN
  const Quantized w = weights(type, {128, 256}, Seed{2});
  const std::vector<double> expected = reference::linear(x, reference::dequantize(w)).values;
  x.at(4, 200) = NAN, x.at(5, 7) = -HUGE_VAL;
  const OnDevice out{ctx, Array{Type::f32, {6, 128}, 1.0}};
  linear(ctx, OnDevice{ctx, x}, WeightsOnDevice{ctx, w}, out);

  const Array result = out.download();
  for (Index t = 0; t < 4; ++t)
    CHECK(reference::worst_row_error(result[t], {expected.begin() + 128 * t, expected.begin() + 128 * (t + 1)}) <=
          0x1p-4);
  CHECK(std::all_of(result.values.begin() + 4 * 128, result.values.end(), [](double v) { return std::isnan(v); }));
}

TEST_CASE("activations are rounded only for many tokens, and never when forbidden", "[linear][tuned]") {
  Context ctx = context();
  choose_tuned(ctx, Activations::automatic);
  const WeightsOnDevice w{ctx, weights(Type::e4m3, {1, 8, 128}, Seed{2})};
  const OnDevice x{ctx, normal(Type::bf16, {33, 128}, Seed{1})}, out{ctx, nans(Type::bf16, {33, 8})};
  const OnDevice groups{ctx, Array{Type::i32, {33}}};
  const auto rounds = [&](Index tokens) {
    grouped_linear(ctx, x.slice(0, 0, tokens), groups.slice(0, 0, tokens), w, out.slice(0, 0, tokens));
    return ctx.last_kernel().fp8_activations;
  };
  CHECK(!rounds(16));
  // Without Hopper's own main loop, which is not emulated, NVIDIA's GPUs gain nothing from FP8.
  const std::string& architecture = ctx.info().architecture;
  const bool gains = architecture.starts_with("gfx") || (architecture == "sm_90" && !is_emulated());
  CHECK(rounds(33) == (has_fp8(ctx) && gains));
  ctx.set_activations(Activations::wide);
  CHECK(!rounds(33));
  ctx.set_activations(Activations::fp8);
  if (!has_fp8(ctx)) CHECK_THROWS_WITH(rounds(1), Says("no FP8"));
}

TEST_CASE("the tuned linear is right with rows enough to fill a GPU", "[linear][tuned][heavy]") {
  const Formats formats = GENERATE(tuned_formats());
  const Index tokens = GENERATE(1, 9, 23, 47, 61, 500), rows = 5704, columns = tokens < 500 ? 768 : 128;
  CAPTURE(formats.weights, formats.fp8(), tokens);
  Context ctx = context();
  skip_if_emulated();
  choose_tuned(ctx, formats.activations);
  const Array x = exact_in_fp8(tokens, columns);
  Quantized w = weights(formats.weights, {rows, columns}, Seed{2});
  if (formats.weights == Type::e2m1x2) w.scales.values[77] = 0x1p9;
  const OnDevice out{ctx, nans(tokens == 9 ? Type::f32 : Type::bf16, {tokens, rows}), 8};
  linear(ctx, OnDevice{ctx, x, 8}, WeightsOnDevice{ctx, w, 16}, out);

  const Array result = out.download(), wide = reference::dequantize(w);
  for (Index t = (tokens - 1) % (1 + tokens / 12); t < tokens; t += 1 + tokens / 12)
    CHECK(worst_ratio(result[t], reference::linear(x[t], wide)) <= allowance(formats, columns));
}

TEST_CASE("the tuned grouped product gives the same bits each time, with more large tiles than workgroups",
          "[linear][tuned][heavy]") {
  const Index tokens = 3000, matrices = 12, rows = 2824, columns = 128;
  skip_if_emulated();
  Context ctx = context();
  require_tuned(ctx);
  Array groups{Type::i32, {tokens}};
  for (Index t = 0; t < tokens; ++t) groups.values[t] = double(t * t % 17 - 1);  // uneven, and some outside the stack
  const OnDevice x{ctx, normal(Type::bf16, {tokens, columns}, Seed{1})}, ids{ctx, groups};
  const OnDevice weights{ctx, normal(Type::bf16, {matrices, rows, columns}, Seed{2})};
  const auto product = [&](Kernels kernels) {
    const OnDevice out{ctx, nans(Type::f32, {tokens, rows})};
    ctx.set_kernels(kernels);
    grouped_linear(ctx, x, ids, {weights}, out);
    return out.download();
  };
  const Array first = product(Kernels::tuned);
  CHECK((product(Kernels::tuned).values == first.values));
  CHECK(reference::worst_row_error(first, product(Kernels::portable).values) <= 0x1p-16);
}

TEST_CASE("linear needs no more than a context's first workspace", "[.large][linear][tuned]") {
  const Formats formats = GENERATE(Formats{Type::e2m1x2, Activations::wide}, Formats{Type::e4m3, Activations::fp8});
  skip_if_emulated();
  Context ctx = context();
  choose_tuned(ctx, formats.activations);
  const Index tokens = 4501, columns = 8192;
  const Array x = exact_in_fp8(7, columns);
  const Quantized w = weights(formats.weights, {8, columns}, Seed{2});
  const Buffer input{ctx, Type::bf16, {tokens, columns}};
  const std::vector<std::byte> bytes = x.bytes();
  for (Index t = 0; t < tokens; t += 7) ctx.upload({bytes.data(), Type::bf16, {7, columns}}, input.slice(0, t, 7));
  const OnDevice out{ctx, nans(Type::f32, {tokens, 8})};
  linear(ctx, input, WeightsOnDevice{ctx, w}, out);

  const reference::Bounded seven = reference::linear(x, reference::dequantize(w));
  reference::Bounded expected;
  for (Index t = 0; t < tokens; t += 7) expected.append(seven);
  CHECK(worst_ratio(out.download(), expected) <= 1);
}

TEST_CASE("the tuned product reaches matrices past 2^32 bytes", "[.large][linear][tuned][edge]") {
  skip_on_vulkan("arrays so large, on most drivers");
  const Index tokens = GENERATE(2, 40), far = (Index{1} << 31) + 4096;
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const Array x = normal(Type::bf16, {tokens, 64}, Seed{1}), w = normal(Type::bf16, {8, 64}, Seed{2});
  const Buffer memory{ctx, Type::bf16, {far + w.size()}};
  const View stack{memory.data(), Type::bf16, {2, 8, 64}, {far, 64, 1}};
  ctx.upload({w.bytes().data(), Type::bf16, w.shape}, stack[1]);
  const OnDevice out{ctx, nans(Type::f32, {tokens, 8})};
  grouped_linear(ctx, OnDevice{ctx, x}, OnDevice{ctx, Array{Type::i32, {tokens}, 1.0}}, {stack}, out);
  CHECK(worst_ratio(out.download(), reference::linear(x, w)) <= 1);
}

}  // namespace ferry::test
