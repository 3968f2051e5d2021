// What is particular to Vulkan: f16's range, addresses, barriers, and operators that have only some shaders.
#include <ferry/arithmetic.hpp>
#include <ferry/attention.hpp>
#include <ferry/fused.hpp>
#include <ferry/gemm.hpp>
#include <ferry/linear.hpp>
#include <ferry/rope.hpp>

#include <cmath>
#include <future>
#include <random>

#include "offload/vulkan/schedule.hpp"
#include "ops/linear/fusion.hpp"
#include "support/device.hpp"
#include "support/permuted.hpp"
#include "tests/reference/operators.hpp"

namespace ferry::test {
namespace {

Context vulkan_context() {
  if (!is_vulkan()) SKIP("the device is not Vulkan's");
  return context();
}

// Each row times a power of two of its own, from 2^-spread to 2^spread.
Array with_any_sizes(Array rows, int spread, Seed seed) {
  std::mt19937_64 random{seed.value};
  for (Index r = 0; r < rows.rows(); ++r) {
    const double size = std::ldexp(1, int(random() % (2 * spread + 1)) - spread);
    for (Index c = 0; c < rows.columns(); ++c) rows.values[r * rows.columns() + c] *= size;
  }
  return rows;
}

}  // namespace

TEST_CASE("no level of a schedule holds a conflict, or comes before one's cause", "[vulkan]") {
  using vulkan::Access;
  std::mt19937 random{1};
  vulkan::Schedule<int> schedule;
  std::vector<std::vector<Access>> all(400);
  for (int item = 0; item < std::ssize(all); ++item) {
    for (const bool writes : {false, false, true}) {
      const vulkan::Address begin = random() % 200;
      const vulkan::Address period = random() % 3 * 4, run = 1 + random() % 4;
      all[item].push_back({begin, begin + run + random() % 3 * period, writes, run, period});
    }
    schedule.level_for(all[item]).push_back(item);
  }
  std::vector<std::size_t> places(all.size());
  for (std::size_t place = 0; place < schedule.levels.size(); ++place)
    for (const int item : schedule.levels[place].items) places[item] = place;
  const auto share_a_byte = [](const Access& a, const Access& b) {
    const auto has = [](const Access& one, vulkan::Address at) {
      return one.period == 0 || (at - one.begin) % one.period < one.run;
    };
    for (vulkan::Address at = std::max(a.begin, b.begin); at < std::min(a.end, b.end); ++at)
      if (has(a, at) && has(b, at)) return true;
    return false;
  };
  Index misordered = 0;
  for (std::size_t later = 0; later < all.size(); ++later)
    for (std::size_t earlier = 0; earlier < later; ++earlier)
      for (const Access& a : all[earlier])
        for (const Access& b : all[later])
          misordered += (a.writes || b.writes) && share_a_byte(a, b) && places[earlier] >= places[later];
  CHECK(misordered == 0);
  CHECK(schedule.levels.size() < all.size() / 2);
  CHECK(!Access{0, 40, true, 6, 8}.conflicts({6, 40, true, 2, 8}));
}

TEST_CASE("products on f16 matrices keep their bound, whatever the sizes of the rows", "[vulkan]") {
  const Type type = GENERATE(Type::bf16, Type::f32);
  Context ctx = vulkan_context();
  const Array x = with_any_sizes(normal(Type::bf16, {11, 160}, Seed{1}), 50, Seed{2});
  Array w = with_any_sizes(normal(type, {70, 160}, Seed{3}), 50, Seed{4});
  // A weight that is past the room which its row's start leaves; a row that starts with zeros; one that has no more.
  w.at(1, 130) = reference::round_to(type, 5000 * std::abs(w.at(1, 0)));
  for (Index c = 0; c < 160; ++c) w.at(40, c) *= c >= 96, w.at(41, c) = 0;
  const OnDevice out{ctx, nans(Type::f32, {11, 70})};
  linear(ctx, OnDevice{ctx, x}, {OnDevice{ctx, w}}, out);
  CHECK(worst_ratio(out.download(), reference::linear(x, w)) <= 1);
}

TEST_CASE("a lone tile splits its columns, in a batch and with a gate too", "[vulkan]") {
  const Type type = GENERATE(Type::bf16, Type::f32);
  Context ctx = vulkan_context();
  const Array x = normal(type, {2, 9, 1120}, Seed{1}), w = normal(Type::bf16, {2, 7, 1120}, Seed{2}, 0.03);
  const OnDevice xs{ctx, x}, ws{ctx, w}, out{ctx, nans(Type::f32, {2, 9, 7})};
  CHECK(ctx.workspace_for([&] { linear(ctx, xs[0], {ws[0]}, out[0]); }) >= 2 * out[0].bytes());
  batched_linear(ctx, xs, {ws}, out);
  for (Index b = 0; b < 2; ++b) CHECK(worst_ratio(out.download()[b], reference::linear(x[b], w[b])) <= 1);

  // A lone token's product is never split.
  const OnDevice down{ctx, normal(Type::bf16, {1120, 7}, Seed{3})};
  const OnDevice together{ctx, nans(type, {9, 1120})}, alone{ctx, nans(type, {1, 1120})};
  mlp(ctx, xs[0], {{ws[0]}, {ws[1]}, {down}}, together);
  mlp(ctx, xs[0].slice(0, 8, 1), {{ws[0]}, {ws[1]}, {down}}, alone);
  CHECK(reference::worst_row_error(together.download()[8], alone.download().values) < 0x1p-6);
}

TEST_CASE("a product on few tokens takes in the norm before it and the sum after it", "[vulkan]") {
  // A team that takes its row in turns; several teams with many passes; rows that are ragged.
  const auto [type, tokens, rows, columns] = GENERATE(table<Type, Index, Index, Index>(
      {{Type::bf16, 1, 5, 8480}, {Type::bf16, 7, to_fill_a_gpu(9001, 301), 96}, {Type::f32, 2, 3, 45}}));
  CAPTURE(type, tokens, columns);
  Context ctx = vulkan_context();
  const Array x = with_any_sizes(normal(type, {tokens, columns}, Seed{1}), 6, Seed{2});
  const Array gain = normal(type, {columns}, Seed{3}), w = normal(Type::bf16, {rows, columns}, Seed{4}, 0.1);
  const Array before = normal(Type::f32, {tokens, rows}, Seed{5});
  const OnDevice out{ctx, before, 1};
  run_linear(ctx, OnDevice{ctx, x}, {OnDevice{ctx, w}}, out, {OnDevice{ctx, gain}, 0.25f, true});
  std::vector<double> expected =
      reference::linear({Type::f64, x.shape, reference::rms_norm(x, gain, 0.25).values}, w).values;
  std::ranges::transform(expected, before.values, expected.begin(), std::plus{});
  CHECK(reference::worst_row_error(out.download(), expected) < 0x1p-17);
}

TEST_CASE("a queued product waits for the columns of an array that it reads", "[vulkan]") {
  Context ctx = vulkan_context();
  const Array x = normal(Type::f32, {3, 8}, Seed{1}), w = normal(Type::f32, {8, 8}, Seed{2});
  const OnDevice in{ctx, x}, weights{ctx, w}, all{ctx, nans(Type::f32, {3, 16})}, out{ctx, nans(Type::f32, {2, 8})};
  ctx.set_queued(true);
  linear(ctx, in, {weights}, all.slice(1, 8, 8));
  linear(ctx, all.slice(0, 1, 2).slice(1, 8, 8), {weights}, out);
  ctx.set_queued(false);
  const std::vector<double> twice = reference::linear({Type::f64, x.shape, reference::linear(x, w).values}, w).values;
  CHECK(reference::worst_row_error(out.download(), {twice.begin() + 8, twice.end()}) < 0x1p-17);
}

TEST_CASE("contexts on several threads share a device, and keep their own arrays", "[vulkan]") {
  const Context first = vulkan_context();
  const auto count_wrong = [device = first.device()](double value) {
    Context ctx{device};
    Index wrong = 0;
    for (int turn = 0; turn < 20; ++turn) {
      const OnDevice x{ctx, Array{Type::f32, {9 + turn % 2}, value + turn}};
      binary(ctx, Binary::add, x, x, x);
      std::vector<float> sums(x.size());
      ctx.download(x, {sums.data(), x.extents()});
      wrong += x.size() - std::ranges::count(sums, 2 * (value + turn));
    }
    return wrong;
  };
  std::future<Index> other = std::async(std::launch::async, count_wrong, 100);
  CHECK(count_wrong(1) + other.get() == 0);
}

TEST_CASE("attention on f16 matrices keeps its bound, whatever the sizes of keys and values", "[vulkan]") {
  const double size = GENERATE(0x1p-40, 0x1p40);
  Context ctx = vulkan_context();
  ctx.set_kernels(Kernels::tuned);  // or so few keys would take no matrices
  Array q = normal(Type::bf16, {9, 2, 128}, Seed{1}, 1 / size), k = normal(Type::bf16, {75, 1, 128}, Seed{2}, size);
  Array v = with_any_sizes(normal(Type::bf16, k.shape, Seed{3}, size), 12, Seed{4});
  const auto on_device = [&](Array a) { return a.shape = {1, a.shape[0], a.shape[1], 128}, OnDevice{ctx, a}; };
  const OnDevice out = on_device(nans(Type::bf16, q.shape));
  multi_head_attention(ctx, on_device(q), on_device(k), on_device(v), 0.25, Mask::none, out);
  const Array found = out.download()[0];
  for (Index t = 0; t < 9; ++t) CHECK(worst_ratio(found[t], reference::multi_head(q[t], k, v, 75, 0.25)) <= 1);
}

TEST_CASE("rope is right for angles of any size", "[vulkan]") {
  Context ctx = vulkan_context();
  std::vector<double> frequencies;
  for (int exponent = -30; exponent < 120; ++exponent)
    frequencies.push_back(std::ldexp(1 + (exponent + 30) / 256.0, exponent));
  const Index pairs = std::ssize(frequencies);
  Array x{Type::f32, {1, 1, 2 * pairs}};
  std::fill_n(x.values.begin(), pairs, 1);
  const OnDevice turned{ctx, x};
  rope(ctx, turned, OnDevice{ctx, list({-3})}, {OnDevice{ctx, list(frequencies, Type::f32)}, Pairing::half_split},
       turned);
  const std::vector<double> found = turned.download().values;
  for (Index i = 0; i < pairs; ++i)
    CHECK(std::hypot(found[i] - std::cos(-3 * frequencies[i]), found[pairs + i] - std::sin(-3 * frequencies[i])) <=
          0x1p-22);
}

TEST_CASE("on Vulkan, copies and sums take any strides", "[vulkan]") {
  Context ctx = vulkan_context();
  const Array a = normal(Type::bf16, {3, 5, 37}, Seed{1}), b = normal(Type::bf16, {5, 1}, Seed{2});
  const Permuted sums{ctx, nans(Type::bf16, a.shape), 0, 1}, wide{ctx, nans(Type::f32, a.shape), 1, 2};
  binary(ctx, Binary::add, Permuted{ctx, a, 0, 2}, OnDevice{ctx, b}, sums);
  CHECK(worst_ratio(sums.download(), reference::binary(Binary::add, a, b, a.shape)) <= 1);
  copy(ctx, sums, wide);
  CHECK(wide.download().values == sums.download().values);
}

TEST_CASE("Vulkan names what it has no shader for, and refuses memory that is not its own", "[vulkan]") {
  Context ctx = vulkan_context();
  const OnDevice x{ctx, Array{Type::f32, {2, 2}, 1.0}}, out{ctx, Array{Type::f32, {2, 2}, 7.0}};
  CHECK_THROWS_WITH(gemm(ctx, 1, x, x, 0, out), Says("gemm: ") && Says("has no kernel for this operator"));
  CHECK_THROWS_WITH(binary(ctx, Binary::power, x, x, out), Says("binary: ") && Says("it only adds"));
  CHECK(out.download().values == std::vector<double>(4, 7));

  Context unchecked{ctx.device()};
  const std::vector<float> on_host(4);
  const Buffer own{unchecked, Type::f32, {2, 2}};
  CHECK_THROWS_WITH(linear(unchecked, {on_host.data(), {2, 2}}, {own}, own), Says("x does not lie within a Buffer"));
  CHECK_THROWS_WITH(unchecked.set_stream(nullptr), Says("a stream needs CUDA or HIP"));
  CHECK_THROWS_WITH(Context{Device::vulkan(99)}, Says("vulkan:99 is not available: ") && Says("numbered from 0"));
}

}  // namespace ferry::test
