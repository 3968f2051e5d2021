#include <ferry/gemm.hpp>
#include <ferry/linear.hpp>

#include <array>
#include <cmath>
#include <random>

#include "offload/integers.hpp"
#include "support/device.hpp"

namespace ferry::test {
namespace {

// The portable kernel, and on a real GPU the vendor's BLAS too.
bool by_vendor() { return is_real_gpu() && GENERATE(false, true); }
Context gemm_context(bool vendor = by_vendor()) {
  if (!vendor) return context();
  try {
    return Context{context().device(), {.spin_wait = true, .vendor_blas = true}};
  } catch (const Error& error) {
    SKIP(error.what());
    throw;
  }
}

}  // namespace

TEST_CASE("gemm keeps its bound in both layouts, transposed or not, within larger matrices", "[gemm]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::f16, Type::bf16);
  // Past a host's block and a wave's tile; and each size 0 or 1.
  const Shape sizes[] = {
      sized<Shape>({75, 67, 99}, {35, 33, 5}), {1, 9, 3}, {7, 1, 1}, {0, 3, 2}, {3, 0, 2}, {3, 2, 0}};
  const bool vendor = by_vendor();
  Context ctx = gemm_context(vendor);
  for (const Shape& size : sizes) {
    const Index m = size[0], n = size[1], k = size[2];
    const Array a = normal(type, {m, k}, Seed{1}), b = normal(type, {k, n}, Seed{2}), c = normal(type, {m, n}, Seed{3});
    const reference::Bounded expected = reference::gemm(0.75, a, b, -2, c);
    for (int form = 0; form < 8; ++form) {
      const bool by_columns = form & 1, turn_a = form & 2, turn_b = form & 4;
      CAPTURE(type, m, n, k, form, vendor);
      const OnDevice left{ctx, by_columns != turn_a ? transposed(a) : a, 3};
      const OnDevice right{ctx, by_columns != turn_b ? transposed(b) : b, 1},
          out{ctx, by_columns ? transposed(c) : c, 2};
      gemm_strided_batched(ctx, type, Layout(by_columns), Transpose(turn_a), Transpose(turn_b), m, n, k, 0.75,
                           left.data(), left.stride(0), 0, right.data(), right.stride(0), 0, -2, out.data(),
                           out.stride(0), 0, 1);
      CHECK(worst_ratio(by_columns ? transposed(out.download()) : out.download(), expected) <= 1);
      if (m * n * k > 0) CHECK(ctx.last_kernel().vendor == vendor);
    }
  }
}

TEST_CASE("gemm takes a batch that shares one matrix, and bf16 into f32", "[gemm]") {
  const Array a = normal(Type::bf16, {3, 9, 17}, Seed{1}), b = normal(Type::bf16, {17, 11}, Seed{2});
  Context ctx = gemm_context();
  const OnDevice right{ctx, b}, out{ctx, nans(Type::f32, {3, 9, 11}), 1};
  gemm(ctx, 1, OnDevice{ctx, a, 2}, {right.data(), Type::bf16, {3, 17, 11}, {0, 11, 1}}, 0, out);
  const Array result = out.download();
  for (Index i = 0; i < 3; ++i) CHECK(worst_ratio(result[i], reference::gemm(1, a[i], b, 0, result[i])) <= 1);
}

TEST_CASE("gemm keeps its bound in every regime, and repeats bit for bit", "[gemm]") {
  skip_if_emulated();
  const Type type = GENERATE(Type::f64, Type::f32, Type::f16, Type::bf16);
  // The most of batch, m, n and k: large, skinny both ways, long k, and many small ones.
  const Shape regimes[] = {{1, 3000, 3000, 300}, {1, 60000, 16, 80}, {2, 16, 30000, 80}, {1, 4, 4, 400000},
                           {1, 90, 90, 30000},   {900, 64, 64, 64},  {3000, 30, 30, 30}, {9000, 6, 6, 6}};
  std::mt19937 random{1};
  Context ctx = context();
  for (const Shape& most : regimes) {
    const Index multiple = random() % 2 ? 8 : 1;
    const auto draw = [&](Index limit) {
      limit = to_fill_a_gpu(limit, lesser<Index>(limit, 100));
      return round_up(limit - Index(random() % (limit / 2 + 1)), limit > 8 ? multiple : 1);
    };
    const Index batch = draw(most[0]), m = draw(most[1]), n = draw(most[2]), k = draw(most[3]);
    const bool turn_a = random() % 2, turn_b = random() % 2;
    CAPTURE(type, batch, m, n, k, turn_a, turn_b);
    const Array a = normal(type, {batch, turn_a ? k : m, turn_a ? m : k}, Seed{1}, 0.25);
    const Array b = normal(type, {batch, turn_b ? n : k, turn_b ? k : n}, Seed{2}, 0.25);
    const OnDevice left{ctx, a}, right{ctx, b}, out{ctx, nans(type, {batch, m, n})};
    const auto run = [&] {
      gemm(ctx, 1, left.transpose(1, 1 + turn_a), right.transpose(1, 1 + turn_b), 0, out);
      return out.bytes();
    };
    CHECK((run() == run()));
    const Array result = out.download();
    CHECK(std::ranges::none_of(result.values, [](double v) { return std::isnan(v); }));
    const Index last = batch - 1;
    const Array rows = turn_a ? transposed(a[last]) : a[last], columns = turn_b ? transposed(b[last]) : b[last];
    for (const Index row : {Index{0}, m / 2, m - 1}) {
      Array own = rows[row], made = result[last][row];
      own.shape = {1, k}, made.shape = {1, n};
      CHECK(worst_ratio(made, reference::gemm(1, own, columns, 0, made)) <= 1);
    }
  }
}

TEST_CASE("tuned gemm keeps the bound in each layout, with ragged edges and an epilogue", "[gemm][linear]") {
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const bool on_hopper = is_real_gpu() && ctx.info().architecture == "sm_90" && !std::getenv("FERRY_TUNED_TARGET");
  std::mt19937 random{2};
  for (int round = 0; round < (on_hopper ? 96 : 2); ++round) {
    const Type type = on_hopper ? std::array{Type::bf16, Type::f16, Type::f32, Type::f64}[round % 4] : Type::bf16;
    const auto draw = [&](double least, double most) {
      return Index(least * std::pow(most / least, std::uniform_real_distribution{}(random)));
    };
    const Index batch = draw(1, 3), m = on_hopper ? draw(8, 3000) : 19, n = on_hopper ? draw(8, 3000) : 72;
    const Index k = on_hopper ? draw(3, 1e6 / double(m + n)) : 136;
    const bool turn_a = on_hopper && random() % 2, turn_b = !on_hopper || random() % 2,
               plain = !on_hopper || random() % 2;
    const Type result_type = size_of(type) == 2 && round % 3 == 1 ? Type::f32 : type;
    CAPTURE(round, type, batch, m, n, k, turn_a, turn_b, plain);
    const Array a = normal(type, {batch, turn_a ? k : m, turn_a ? m : k}, Seed{1}, 0.25);
    const Array b = normal(type, {batch, turn_b ? n : k, turn_b ? k : n}, Seed{2}, 0.25);
    Array c{result_type, {batch, m, n}, plain ? NAN : 0.5};
    const auto aligned = [&](const Array& array) { return OnDevice{ctx, array, -array.columns() & 7}; };
    const OnDevice left = aligned(a), right = aligned(b), out = aligned(c);
    gemm(ctx, plain ? 1 : 0.75, left.transpose(1, 1 + turn_a), right.transpose(1, 1 + turn_b), plain ? 0 : -2, out);
    CHECK(ctx.last_kernel().tuned);
    const Array result = out.download(), last = result[batch - 1];
    CHECK(std::ranges::none_of(result.values, [](double v) { return std::isnan(v); }));
    const Array rows = turn_a ? transposed(a[batch - 1]) : a[batch - 1];
    const Array columns = turn_b ? transposed(b[batch - 1]) : b[batch - 1];
    for (const Index row : {Index{0}, m * 5 / 7, m - 1}) {
      Array own = rows[row], made = last[row];
      own.shape = {1, k}, made.shape = {1, n};
      CHECK(worst_ratio(made, reference::gemm(plain ? 1 : 0.75, own, columns, plain ? 0 : -2,
                                              Array{result_type, {1, n}, 0.5})) <= 1);
    }
  }
}

TEST_CASE("gemm is right where its tiles make a round or two and a few more", "[gemm]") {
  if (!is_real_gpu()) SKIP("the sizes are for a real GPU");
  const Type type = GENERATE(Type::f64, Type::bf16);
  const bool turned = GENERATE(false, true);
  Context ctx = context();
  const Index k = 1024, units = ctx.info().compute_units, few = 250, many = 128 * (units + 2) + 8;
  const Index tokens = turned ? few : many, rows = turned ? many : few;
  CAPTURE(type, turned);
  // Rows that overlap keep the operands small.
  const Array values = normal(type, {1, 8 * many + k}, Seed{1}, 0.125), bias = normal(type, {rows}, Seed{2});
  const OnDevice all{ctx, values}, biases{ctx, bias}, out{ctx, Array{type, {tokens, rows}, 0.5}};
  const auto matrix = [&](Index count) { return ConstView{all.data(), type, {count, k}, {8, 1}}; };
  dense(ctx, matrix(tokens), matrix(rows), biases, Activation::identity, out, out);
  const Array result = out.download();
  double worst = 0;
  for (Index i = 0; i < result.size(); i += 997) {
    double sum = bias.values[i % rows] + 0.5;
    for (Index c = 0; c < k; ++c) sum += values.values[i / rows * 8 + c] * values.values[i % rows * 8 + c];
    worst = std::max(worst, std::abs(result.values[i] - sum) / (1 + std::abs(sum)));
  }
  CHECK(worst <= (type == Type::f64 ? 1e-13 : 0x1p-8));
}

TEST_CASE("gemm takes a vector on either side of a matrix in either layout", "[gemm]") {
  const auto [rows, k] =
      GENERATE(std::pair<Index, Index>{sized(40000, 300), 70}, std::pair<Index, Index>{11, sized(90000, 900)});
  const bool turned = GENERATE(false, true);
  CAPTURE(rows, turned);
  const Array a = normal(Type::f32, {rows, k}, Seed{1}), x = normal(Type::f32, {k, 1}, Seed{2});
  const reference::Bounded expected = reference::gemm(1, a, x, 0, nans(Type::f32, {rows, 1}));
  Context ctx = context();
  const OnDevice held{ctx, turned ? transposed(a) : a}, vector{ctx, x};
  const OnDevice column{ctx, nans(Type::f32, {rows, 1})}, row{ctx, nans(Type::f32, {1, rows})};
  gemm(ctx, 1, held.transpose(0, turned), vector, 0, column);
  gemm(ctx, 1, vector.transpose(0, 1), held.transpose(0, !turned), 0, row);
  CHECK(worst_ratio(column.download(), expected) <= 1);
  CHECK(worst_ratio(row.download(), expected) <= 1);
}

TEST_CASE("gemm with no epilogue writes nothing outside c", "[gemm][edge]") {
  const Type type = GENERATE(Type::f64, Type::f32);
  const bool turned = GENERATE(false, true);
  const Index m = GENERATE(5, sized(101, 9)), n = sized(83, 19), k = sized(601, 21);
  CAPTURE(type, turned, m);
  const Array a = normal(type, {m, k}, Seed{1}), b = normal(type, {k, n}, Seed{2});
  Context ctx = context();
  const OnDevice left{ctx, turned ? transposed(a) : a}, right{ctx, b}, all{ctx, nans(type, {m + 6, n + 16})};
  gemm(ctx, 1, left.transpose(0, turned), right, 0, all.slice(0, 0, m).slice(1, 0, n));
  Array inside = all.download();
  std::erase_if(inside.values, [](double v) { return std::isnan(v); });
  REQUIRE(std::ssize(inside.values) == m * n);
  inside.shape = {m, n};
  CHECK(worst_ratio(inside, reference::gemm(1, a, b, 0, nans(type, {m, n}))) <= 1);
}

TEST_CASE("gemm splits a long k only as far as the workspace allows", "[gemm]") {
  const Index k = sized(200000, 4000);
  const Array a = normal(Type::f32, {3, k}, Seed{1}), b = normal(Type::f32, {k, 2}, Seed{2}),
              c = nans(Type::f32, {3, 2});
  Context ctx = context();
  const OnDevice left{ctx, a}, right{ctx, b}, out{ctx, c};
  CHECK(ctx.workspace_for([&] { gemm(ctx, 1, left, right, 0, out); }) <= 20 << 20);
  const Buffer little{ctx, Type::f32, {16}};
  ctx.use_workspace(little);
  gemm(ctx, 1, left, right, 0, out);
  CHECK(worst_ratio(out.download(), reference::gemm(1, a, b, 0, c)) <= 1);
}

TEST_CASE("dense adds a bias, an activation and an addend in either layout", "[gemm][teams]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::f16, Type::bf16);
  const Activation activation = GENERATE(Activation::identity, Activation::relu, Activation::gelu, Activation::tanh);
  const bool by_columns = GENERATE(false, true);
  const Index tokens = sized(300, 70), rows = 37, columns = 45;
  CAPTURE(type, activation, by_columns);
  const Array x = normal(type, {tokens, columns}, Seed{1}), w = normal(type, {rows, columns}, Seed{2}, 0.2);
  const Array bias = normal(type, {rows}, Seed{3}), addend = normal(type, {tokens, rows}, Seed{4});
  Context ctx = context();
  const reference::Bounded expected = reference::dense(x, w, bias, activation, addend);
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(kernels);
    const OnDevice in{ctx, by_columns ? transposed(x) : x, 8}, out{ctx, by_columns ? transposed(addend) : addend, 1};
    const View result = out.transpose(0, by_columns);
    dense(ctx, in.transpose(0, by_columns), OnDevice{ctx, w, 8}, OnDevice{ctx, bias}, activation, result, result);
    CHECK(worst_ratio(by_columns ? transposed(out.download()) : out.download(), expected) <= 1);
  }
}

TEST_CASE("gemm reads no c if beta is 0, and no a or b if alpha is", "[gemm][edge]") {
  const Array a = normal(Type::f64, {5, 5}, Seed{1}), spoilt = nans(Type::f64, {5, 5});
  Context ctx = gemm_context();
  const OnDevice good{ctx, a}, bad{ctx, spoilt}, out{ctx, spoilt}, scaled{ctx, a};
  const auto numbers = [](const View& view) { return static_cast<double*>(view.data()); };
  gemm(ctx, Layout::row_major, Transpose::no, Transpose::no, 5, 5, 5, 1, numbers(good), 5, numbers(good), 5, 0,
       numbers(out), 5);
  CHECK(worst_ratio(out.download(), reference::gemm(1, a, a, 0, spoilt)) <= 1);
  gemm(ctx, 0, bad, bad, 3, scaled);
  CHECK(worst_ratio(scaled.download(), reference::gemm(0, spoilt, spoilt, 3, a)) <= 1);
}

TEST_CASE("gemm reaches elements past 2^31", "[.large][gemm][edge]") {
  skip_if_emulated();
  constexpr Index kFar = (Index{1} << 31) + 64;
  const Array a = normal(Type::bf16, {2, 8}, Seed{1}), b = normal(Type::bf16, {8, 8}, Seed{2});
  Context ctx = gemm_context();
  const Buffer memory{ctx, Type::bf16, {kFar + 16}};
  const View left{memory.data(), Type::bf16, {2, 8}, {kFar, 1}};
  const View out{memory.slice(0, 8, 1).data(), Type::bf16, {2, 8}, {kFar, 1}};
  for (const Index row : {0, 1}) reference::upload(ctx, a[row], left[row]);
  gemm(ctx, 1, left, OnDevice{ctx, b}, 0, out);
  Array result = a;
  for (const Index row : {0, 1}) std::ranges::copy(reference::download(ctx, out[row]).values, &result.at(row, 0));
  CHECK(worst_ratio(result, reference::gemm(1, a, b, 0, a)) <= 1);
}

TEST_CASE("linear and batched_linear take f64", "[gemm]") {
  Context ctx = context();
  const Array x = normal(Type::f64, {2, 5, 13}, Seed{1}), w = normal(Type::f64, {2, 7, 13}, Seed{2});
  const OnDevice rows{ctx, x, 1}, matrices{ctx, w}, out{ctx, nans(Type::f64, {2, 5, 7})},
      one{ctx, nans(Type::f64, {5, 7})};
  batched_linear(ctx, rows, {matrices}, out);
  linear(ctx, rows[1], {matrices[1]}, one);
  const reference::Bounded expected = reference::gemm(1, x[1], transposed(w[1]), 0, one.download());
  CHECK(worst_ratio(one.download(), expected) <= 1);
  CHECK(worst_ratio(out.download()[1], expected) <= 1);
}

TEST_CASE("gemm names a bad argument", "[gemm]") {
  Context ctx = context();
  const OnDevice a{ctx, nans(Type::f32, {4, 4})}, c{ctx, nans(Type::f32, {4, 4})};
  const auto blas = [&](Index m, Index lda, const void* left) {
    gemm_strided_batched(ctx, Type::f32, Layout::column_major, Transpose::no, Transpose::no, m, 2, 2, 1, left, lda, 0,
                         a.data(), 4, 0, 0, c.data(), 4, 0, 1);
  };
  CHECK_THROWS_WITH(blas(-1, 4, a.data()), Says("gemm: m is -1"));
  CHECK_THROWS_WITH(blas(4, 3, a.data()), Says("lda is 3; expected at least 4"));
  CHECK_THROWS_WITH(blas(4, 4, nullptr), Says("a is null"));
  CHECK_THROWS_WITH(gemm(ctx, 1, a, a.slice(0, 0, 3), 0, c), Says("b has shape [3, 4]; expected [4, *]"));
  CHECK_THROWS_WITH(gemm(ctx, 1, a, a, 0, a), Says("c overlaps a"));
  CHECK_THROWS_WITH(gemm(ctx, 1, a, a, 0, {c.data(), Type::f32, {4, 4}, {1, 2}}), Says("c overlaps itself"));
  CHECK_THROWS_WITH(dense(ctx, a, a, a, Activation::relu, {}, c), Says("bias has shape [4, 4]; expected [4]"));
  CHECK_THROWS_WITH(dense(ctx, a, a, {}, Activation::relu, c.transpose(0, 1), c), Says("out overlaps addend"));
  CHECK_THROWS_WITH(Context(Device::host(), {.vendor_blas = true}), Says("vendor_blas needs a GPU"));
}

}  // namespace ferry::test
