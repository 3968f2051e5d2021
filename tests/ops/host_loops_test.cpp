// The host's loops, at the sizes where their own blocks end.
#include <ferry/attention.hpp>
#include <ferry/gemm.hpp>
#include <ferry/indexer.hpp>
#include <ferry/linear.hpp>

#include <algorithm>
#include <cmath>
#include <random>

#include "support/device.hpp"

namespace ferry::test {

TEST_CASE("on the host, gemm keeps its bound over several blocks each way, with the same bits on any threads",
          "[host]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16, Type::f16);
  const Shape sizes[] = {{250, 9, 531}, {7, 140, 1033}, {55, 70, 514}, {5, 3, 9001}, {100, 530, 3}, {49, 64, 4100}};
  std::mt19937 random{1};
  Context alone{Device::host(), {.threads = 1}}, ctx{Device::host()};
  for (const Shape& size : sizes) {
    const Index m = size[0], n = size[1], k = size[2];
    const Array a = normal(type, {m, k}, Seed{1}), b = normal(type, {k, n}, Seed{2}), c = normal(type, {m, n}, Seed{3});
    const reference::Bounded expected = reference::gemm(0.5, a, b, 1, c);
    for (int form = 0; form < 4; ++form) {
      const bool turn_a = form & 1, turn_b = form & 2, turn_c = random() % 2;
      CAPTURE(type, m, n, k, turn_a, turn_b, turn_c);
      const OnDevice left{ctx, turn_a ? transposed(a) : a, 1}, right{ctx, turn_b ? transposed(b) : b, 2};
      const auto run = [&](Context& on) {
        const OnDevice out{ctx, turn_c ? transposed(c) : c, 3};
        gemm(on, 0.5, left.transpose(0, turn_a), right.transpose(0, turn_b), 1, out.transpose(0, turn_c));
        return turn_c ? transposed(out.download()) : out.download();
      };
      const Array result = run(ctx);
      CHECK(worst_ratio(result, expected) <= 1);
      CHECK((result.values == run(alone).values));
    }
  }
}

TEST_CASE("on the host, dense keeps its bound on short rows, with and without gaps between them", "[host]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16);
  const Shape size = GENERATE(Shape{301, 7, 9}, Shape{100, 40, 600}, Shape{9, 3, 2077});  // the last by dot products
  const Index gap = GENERATE(0, 3), tokens = size[0], rows = size[1], columns = size[2];
  CAPTURE(type, tokens, rows, columns, gap);
  const Array x = normal(type, {tokens, columns}, Seed{1}), bias = normal(type, {rows}, Seed{2});
  const Array weights = normal(type, {rows, columns}, Seed{3}, 0.05), addend = normal(type, {tokens, rows}, Seed{4});
  Context ctx{Device::host()};
  const OnDevice out{ctx, nans(type, {tokens, rows}), gap};
  dense(ctx, OnDevice{ctx, x}, OnDevice{ctx, weights}, OnDevice{ctx, bias}, Activation::tanh, OnDevice{ctx, addend},
        out);
  CHECK(worst_ratio(out.download(), reference::dense(x, weights, bias, Activation::tanh, addend)) <= 1);
}

TEST_CASE("on the host, gemm of few rows reads a wide b where it lies", "[host]") {
  const Type type = GENERATE(Type::f64, Type::f32);
  const Array a = normal(type, {13, 5}, Seed{1}), b = normal(type, {5, 2501}, Seed{2}), c{type, {13, 2501}};
  Context ctx{Device::host()};
  const OnDevice out{ctx, nans(type, {13, 2501}), 3};
  gemm(ctx, 1, OnDevice{ctx, a}, OnDevice{ctx, b, 2}, 0, out);
  CHECK(worst_ratio(out.download(), reference::gemm(1, a, b, 0, c)) <= 1);
}

TEST_CASE("on the host, activations keep their bounds at every magnitude", "[host]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16);
  Array x{type, {2, 4099}};
  for (Index j = 0; j < x.columns(); ++j) {
    x.at(0, j) = reference::round_to(type, double(j - 2049) / 170);
    x.at(1, j) = reference::round_to(type, std::exp2(double(j - 2049) / 50) * (j % 2 ? 1 : -1));
  }
  Context ctx{Device::host()};
  for (const Activation f :
       {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::tanh, Activation::silu}) {
    CAPTURE(type, f);
    const OnDevice values{ctx, x};
    bias_activate(ctx, values, {}, f, values);
    CHECK(worst_ratio(values.download(), reference::bias_activate(x, {}, f)) <= 1);
  }
}

TEST_CASE("on the host, a bias repeats over narrow rows that have no gaps", "[host]") {
  const Array x = normal(Type::f32, {2001, 7}, Seed{1}), bias = normal(Type::f32, {7}, Seed{2});
  Context ctx{Device::host()};
  const OnDevice values{ctx, x};
  bias_activate(ctx, values, OnDevice{ctx, bias}, Activation::tanh, values);
  CHECK(worst_ratio(values.download(), reference::bias_activate(x, bias, Activation::tanh)) <= 1);
}

TEST_CASE("on the host, top_k is exact on either side of the most that a stack holds", "[host]") {
  const Index k = GENERATE(4096, 4097);
  Array scores = integers({1, 30000}, Seed{1}, 0, 900);
  scores.type = Type::f32;
  if (GENERATE(false, true)) std::ranges::sort(scores.values);
  Context ctx{Device::host()};
  const OnDevice positions{ctx, Array{Type::i32, {1, k}}};
  top_k(ctx, OnDevice{ctx, scores}, {}, positions);
  CHECK((positions.download().values == reference::top_k(scores.values, k)));
}

TEST_CASE("on the host, attention takes heads too wide for a whole tile, and for any", "[host]") {
  const Index width = GENERATE(300, 1100, 6000);
  const Array q = normal(Type::f32, {1, 18, 1, width}, Seed{1}), k = normal(Type::f32, {1, 50, 1, width}, Seed{2});
  Context ctx{Device::host()};
  const OnDevice keys{ctx, k}, out{ctx, nans(Type::f32, q.shape)};
  multi_head_attention(ctx, OnDevice{ctx, q}, keys, keys, 0.0625, Mask::causal, out);
  const Array result = out.download();
  for (Index t = 0; t < 18; ++t)
    CHECK(worst_ratio(result[0][t], reference::multi_head(q[0][t], k[0], k[0], t + 33, 0.0625)) <= 1);
}

}  // namespace ferry::test
