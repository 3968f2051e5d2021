#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>

#include "support/device.hpp"
#include "tests/offload/tile_kernels.hpp"

namespace ferry::test {
namespace {

// The GPU under test, from its documents and not from the primitives.
struct Gpu {
  Gpu() : name(ctx.info().architecture), width(name.starts_with("gfx9") ? 64 : 32), lines(nvidia ? 8 : 16) {
    require_tuned(ctx);
  }
  int line_of(int lane) const { return nvidia ? lane / 4 : lane % 16; }

  // Runs a kernel on up to three inputs.
  Array run(TileKernel kernel, Type type, Shape shape, const std::vector<Array>& inputs, TileArrays arrays = {},
            int workgroups = 1) {
    const OnDevice out{ctx, nans(type, shape)};
    std::vector<OnDevice> copies;
    const void** places[] = {&arrays.a, &arrays.b, &arrays.c};
    for (std::size_t i = 0; i < inputs.size(); ++i) *places[i] = copies.emplace_back(ctx, inputs[i]).data();
    arrays.out = out.data();
    test::run(kernel, arrays, width, workgroups);
    return out.download();
  }

  Context ctx = context();
  std::string name;
  bool nvidia = name.starts_with("sm_");
  int width, lines, threads = kTileWaves * width;
};

Array small(Type type, Shape shape, Seed seed, int most) {
  return {type, shape, integers(shape, seed, -most, most + 1).values};
}

// Every code of a format, but for NaN, in a shuffled order until the shape is full.
Array codes(Type type, Shape shape, Seed seed) {
  Array array{type, shape};
  array.values = shuffled(array.size(), seed);
  for (double& value : array.values) {
    value = reference::decode(type, Index(value) % (type == Type::e2m1x2 ? 16 : 256));
    if (std::isnan(value)) value = -0.0;
  }
  return array;
}

Array times_transposed(const Array& a, const Array& b) {
  Array product{Type::f32, {a.rows(), b.rows()}};
  for (Index i = 0; i < a.rows(); ++i)
    for (Index j = 0; j < b.rows(); ++j)
      for (Index k = 0; k < a.columns(); ++k) product.at(i, j) += a.at(i, k) * b.at(j, k);
  return product;
}

// The lanes whose 16-byte reads shared memory serves in one cycle.
int phase_of(const Gpu& gpu, int lane) {
  if (gpu.width == 32) return lane / 8;
  const int four = lane % 16 / 4, odd_row = lane / 16 % 2;
  return lane / 32 * 4 + (gpu.name == "gfx950" ? (four == 1 || four == 2) ^ odd_row : four ^ odd_row);
}

}  // namespace

TEST_CASE("multiply_add takes strips as load_strip and strip_column lay them out", "[tile]") {
  Gpu gpu;
  const Array a = small(Type::bf16, {16, 32}, Seed{1}, 100), b = small(Type::bf16, {gpu.lines, 32}, Seed{2}, 100);
  CHECK(gpu.run(TileKernel::product, Type::f32, {16, gpu.lines}, {a, b}).values == times_transposed(a, b).values);
}

TEST_CASE("one kernel multiplies and reduces rows in every layout of Mma", "[tile]") {
  Gpu gpu;
  const TileKernel kernel = GENERATE(TileKernel::own_mma, TileKernel::plain_mma, TileKernel::rdna_mma);
  if (kernel == TileKernel::rdna_mma && !(gpu.ctx.info().name == "emulator" && gpu.width == 32))
    SKIP("it needs emulated waves of 32");
  const Array a = small(Type::bf16, {16, 64}, Seed{1}, 100), b = small(Type::bf16, {16, 64}, Seed{2}, 100);
  const Array product = times_transposed(a, b);
  std::vector<double> expected;
  for (auto row = product.values.begin(); row != product.values.end(); row += 16)
    expected.insert(expected.end(), row, row + 16), expected.push_back(*std::max_element(row, row + 16));
  CHECK(gpu.run(kernel, Type::f32, {16, 17}, {a, b}).values == expected);
}

TEST_CASE("one product's sums feed the next, against a transposed tile", "[tile]") {
  Gpu gpu;
  const Array a = small(Type::bf16, {16, 32}, Seed{1}, 2), b = small(Type::bf16, {32, 32}, Seed{2}, 3);
  const Array c = small(Type::bf16, {32, 4 * gpu.lines}, Seed{3}, 100);
  Array turned{Type::bf16, {c.columns(), 32}};
  for (Index i = 0; i < c.size(); ++i) turned.at(i % c.columns(), i / c.columns()) = c.values[i];
  CHECK(gpu.run(TileKernel::two_products, Type::f32, {16, c.columns()}, {a, b, c}).values ==
        times_transposed(times_transposed(a, b), turned).values);
}

TEST_CASE("multiply_add_fp8 multiplies every OCP number exactly", "[tile]") {
  Gpu gpu;
  require_tuned(gpu.ctx, Activations::fp8);
  // Sums of small integers, and then of a single term, are exact in any order and precision.
  Array a = small(Type::e4m3, {16, 128}, Seed{1}, 7), b = small(Type::e4m3, {gpu.lines, 128}, Seed{2}, 7);
  CHECK(gpu.run(TileKernel::fp8_product, Type::f32, {16, gpu.lines}, {a, b}).values == times_transposed(a, b).values);
  a = codes(Type::e4m3, a.shape, Seed{3});
  for (int first = 0; first < 128; first += gpu.lines) {
    b = {Type::e4m3, b.shape, -0.0};
    for (int j = 0; j < gpu.lines; ++j) b.at(j, first + j) = 448;
    CHECK(gpu.run(TileKernel::fp8_product, Type::f32, {16, gpu.lines}, {a, b}).values == times_transposed(a, b).values);
  }
}

TEST_CASE("Fp4Fragment gives each block its own scale", "[tile]") {
  Gpu gpu;
  require_tuned(gpu.ctx, Activations::fp8);
  const int spread = GENERATE(2, 12, 13, 15);  // either side of FP8's subnormals, and the most that is exact
  CAPTURE(spread);
  const Array a = codes(Type::e2m1x2, {16, 128}, Seed{1});
  Array scales = integers({16, 4}, Seed{2}, 0, spread), scaled = a;
  scales.type = Type::e8m0;
  for (Index i = 0; i < scales.size(); ++i) scales.values[i] = std::ldexp(1, int(scales.values[i] + i / 4 * 9 - 80));
  for (Index i = 0; i < a.size(); ++i) scaled.values[i] *= scales.values[i / 32];
  Array b = small(Type::e4m3, {gpu.lines, 128}, Seed{3}, 3);
  // Far-apart scales would round a sum, so each row of b then meets one block.
  for (Index i = 0; i < b.size(); ++i) b.values[i] *= spread == 2 || i % 128 / 32 == i / 128 % 4;
  CHECK(gpu.run(TileKernel::fp4_product, Type::f32, {16, gpu.lines}, {a, b, scales}).values ==
        times_transposed(scaled, b).values);
}

TEST_CASE("pack_bf16 and pack_fp8 round to nearest, ties to even", "[tile]") {
  Gpu gpu;
  const bool fp8 = GENERATE(false, true);
  if (fp8) require_tuned(gpu.ctx, Activations::fp8);
  const Type type = !fp8 ? Type::bf16 : gpu.name == "gfx942" ? Type::e4m3_fnuz : Type::e4m3;
  CAPTURE(type);
  std::vector<double> values;
  for (int code = 0; code < 127; ++code) {
    const int first = fp8 ? code : 256 * code + 3 * code % 128;
    const double low = reference::decode(type, first), step = reference::decode(type, first + 1) - low;
    for (const double part : {0.0, 0.49, 0.5, 0.51})
      for (const double sign : {1, -1}) values.push_back(sign * (std::isnan(step) ? low : low + part * step));
  }
  const Array x = list(values, Type::f32);
  CHECK(gpu.run(fp8 ? TileKernel::pack_fp8 : TileKernel::pack_bf16, type, x.shape, {x}, {.count = int(x.size())})
            .values == list(x.values, type).values);
}

TEST_CASE("ocp_to_bf16 is exact", "[tile]") {
  Gpu gpu;
  const Array x = codes(Type::e4m3, {2048}, Seed{1});
  CHECK(gpu.run(TileKernel::ocp_to_bf16, Type::f32, x.shape, {x}, {.count = 2048}).values == x.values);
}

TEST_CASE("fp4_to_bf16 is exact for every scale that keeps its results normal", "[tile]") {
  Gpu gpu;
  const Array x = codes(Type::e2m1x2, {251 * 64}, Seed{1});
  Array scales{Type::e8m0, {x.size() / 8}}, expected = x;
  for (Index i = 0; i < scales.size(); ++i) scales.values[i] = std::ldexp(1, int(i / 8) - 125);
  for (Index i = 0; i < x.size(); ++i) expected.values[i] *= scales.values[i / 8];
  CHECK((gpu.run(TileKernel::fp4_to_bf16, Type::bf16, x.shape, {x, scales}, {.count = int(x.size())}).values ==
         expected.values));
}

TEST_CASE("quick_exp2 is within 2^-21 of the power, and 0 at -infinity", "[tile]") {
  Gpu gpu;
  Array x = normal(Type::f32, {256}, Seed{1}, 20);
  x.values[0] = -HUGE_VAL;
  const Array powers = gpu.run(TileKernel::exp2, Type::f32, x.shape, {x}, {.count = 256});
  for (Index i = 0; i < x.size(); ++i)
    CHECK(std::abs(powers.values[i] - std::exp2(x.values[i])) <= 0x1p-21 * std::exp2(x.values[i]));
}

TEST_CASE("shuffles, ballots and reductions span a whole wave", "[tile]") {
  Gpu gpu;
  const Array x = integers({gpu.threads}, Seed{1}, -1000, 1000);
  const auto bytes = gpu.run(TileKernel::across_lanes, Type::i32, {gpu.threads, sizeof(LaneResults) / 4}, {x}).bytes();
  std::set<int> tickets;
  for (int t = 0; t < gpu.threads; ++t) {
    CAPTURE(t);
    LaneResults got;
    std::memcpy(&got, &bytes[t * sizeof got], sizeof got);
    const int lane = t % gpu.width;
    const double *wave = &x.values[t - lane], *end = wave + gpu.width;
    std::vector<double> line;
    for (int other = 0; other < gpu.width; ++other)
      if (gpu.line_of(other) == gpu.line_of(lane)) line.push_back(wave[other]);
    REQUIRE(got.wave == t / gpu.width);
    REQUIRE(got.shuffled == wave[(5 * lane + 3) % gpu.width]);
    REQUIRE(got.exchanged == wave[lane ^ (gpu.width - 3)]);
    REQUIRE(got.odd_before == std::count_if(wave, wave + lane, [](double value) { return int(value) % 2 != 0; }));
    REQUIRE(got.line_sum == std::accumulate(line.begin(), line.end(), 0.0));
    REQUIRE(got.line_max == *std::max_element(line.begin(), line.end()));
    REQUIRE(got.wave_sum == std::accumulate(wave, end, 0.0));
    REQUIRE(got.wave_max == *std::max_element(wave, end));
    tickets.insert(got.ticket);
  }
  CHECK(std::ssize(tickets) == gpu.threads);
  CHECK(*tickets.rbegin() == 2 * (gpu.threads - 1));
}

TEST_CASE("copies and loads bring their bytes, also from past 2 GiB", "[tile]") {
  Gpu gpu;
  const std::uint32_t offset = GENERATE(0, (1U << 31) + 16);
  CAPTURE(offset);
  const int count = 16 * gpu.threads;
  const Array x = codes(Type::e4m3, {count}, Seed{1});
  const Buffer from{gpu.ctx, Type::e4m3, {Index{offset} + count}};
  gpu.ctx.upload({x.bytes().data(), Type::e4m3, x.shape}, from.slice(0, offset, count));
  const Array out =
      gpu.run(TileKernel::copies, Type::e4m3, {3, count}, {}, {.a = from.data(), .count = count, .epoch = offset});
  Array masked = x;
  for (int i = 0; i < count; ++i) masked.values[i] *= i / 16 % 3 != 0;
  CHECK((out[0].values == masked.values));
  CHECK((out[1].values == x.values));
  CHECK((out[2].values == x.values));
}

TEST_CASE("strips are read without a bank conflict, from padded or swizzled rows", "[tile]") {
  Gpu gpu;
  const int quads = GENERATE(0, 8, 16, 32), banks = gpu.name == "gfx950" ? 64 : 32;
  for (std::uint32_t step = 0; step < std::uint32_t(std::max(quads / 4, 2)); ++step) {
    CAPTURE(quads, step);
    const Array read = gpu.run(TileKernel::banks, Type::i32, {gpu.width, 4}, {}, {.count = quads, .epoch = step});
    std::set<std::pair<int, int>> busy;
    for (int i = 0; i < read.size(); ++i) {
      const int lane = i / 4, byte = int(read.values[i]);
      const bool ldmatrix = quads == 0 && gpu.nvidia;  // which takes a cycle for each word
      REQUIRE(busy.insert({ldmatrix ? i % 4 : phase_of(gpu, lane), byte / 4 % banks}).second);
      if (quads > 0) REQUIRE(byte / 16 / quads == gpu.line_of(lane));  // within its row
    }
  }
}

TEST_CASE("a flag hands a workgroup's stores to the one that awaits it, call after call", "[tile][edge]") {
  Gpu gpu;
  const int workgroups = sized(2000, 61);  // more than are resident
  Array start{Type::i32, {1 + workgroups}, -3.0 * gpu.threads};
  start.values[0] = 0;
  const OnDevice flags{gpu.ctx, start};
  for (std::uint32_t epoch = -2; epoch != 3; ++epoch) {  // through the wrap
    const Array x = integers({gpu.threads}, Seed{epoch}, 0, 1000);
    const Array rows = gpu.run(TileKernel::relay, Type::i32, {workgroups, gpu.threads}, {x},
                               {.flags = static_cast<std::uint32_t*>(flags.data()), .epoch = epoch}, workgroups);
    Array expected = rows;
    for (int i = 0; i < workgroups; ++i)
      for (int t = 0; t < gpu.threads; ++t) expected.at(i, t) = x.values[i % 2 ? gpu.threads - 1 - t : t] + i;
    REQUIRE((rows.values == expected.values));
  }
}

TEST_CASE("readers get what they wait for in tiles of another size, or in blocks as they come", "[tile][edge]") {
  Gpu gpu;
  const int writers = 19, size = writers * 37;
  const OnDevice flags{gpu.ctx, Array{Type::i32, {32}}};
  for (std::uint32_t epoch = 1; epoch <= 3; ++epoch) {
    const Array x = integers({size}, Seed{epoch}, 0, 1000);
    const Array rows = gpu.run(TileKernel::retile, Type::i32, {3, size}, {x},
                               {.flags = static_cast<std::uint32_t*>(flags.data()), .epoch = epoch}, writers + 2);
    for (Index row = 0; row < 3; ++row) CHECK((rows[row].values == x.values));
  }
}

TEST_CASE("await gives up, in all threads, on a flag that stays behind its epoch", "[tile]") {
  Gpu gpu;
  const auto [flag, epoch, reached] = GENERATE(table<int, int, bool>(
      {{7, 7, true}, {8, 7, true}, {6, 7, false}, {0, -1, true}, {-1, 0, false}, {INT32_MIN, INT32_MAX, true}}));
  CAPTURE(flag, epoch);
  const OnDevice flags{gpu.ctx, list({double(flag)})};
  const TileArrays arrays{.count = 1000, .flags = static_cast<std::uint32_t*>(flags.data()), .epoch = unsigned(epoch)};
  CHECK(gpu.run(TileKernel::wait, Type::i32, {gpu.threads}, {}, arrays).values ==
        std::vector<double>(gpu.threads, reached));
}

TEST_CASE("the last to arrive sees every workgroup's stores, in 200 calls on one counter", "[tile][edge]") {
  Gpu gpu;
  const int workgroups = sized(150, 5);
  const OnDevice counter{gpu.ctx, list({0})};
  const Array inputs[] = {integers({workgroups, gpu.threads}, Seed{1}, 0, 1000),
                          integers({workgroups, gpu.threads}, Seed{2}, 0, 1000)};
  for (int call = 0; call < 200; ++call) {
    const Array& x = inputs[call % 2];
    std::vector<double> sums(gpu.threads);
    for (Index i = 0; i < x.size(); ++i) sums[i % gpu.threads] += x.values[i];
    const Array rows = gpu.run(TileKernel::sum_in_last, Type::i32, {workgroups + 1, gpu.threads}, {x},
                               {.flags = static_cast<std::uint32_t*>(counter.data())}, workgroups);
    REQUIRE((rows[workgroups].values == sums));
  }
}

}  // namespace ferry::test
