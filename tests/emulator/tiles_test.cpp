// Every tile of `gemm`, whether or not the model would choose it at a size that the emulator can afford.
#include "ops/gemm/tiles.hpp"

#include "ops/gemm/kernels.hpp"
#include "support/device.hpp"

namespace ferry::test {

TEST_CASE("each tile of gemm keeps the bound, however it reads its operands and splits k", "[gemm][teams]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::f16, Type::bf16);
  const int number = GENERATE_COPY(range(gemms::Plan::kEntries, int(gemms::tiles_of(size_of(type)).size())));
  const gemms::Tile tile = number < 0 ? gemms::Tile{4, 4, 4} : gemms::tiles_of(size_of(type))[number];
  const Index depth = Index{16} * tile.quads / size_of(type), rows = tile.rows, columns = tile.columns;
  const struct {
    Index m, n, k, splits;
    bool turn_a, turn_b, turn_c;
  } forms[] = {{rows + 2, columns, 4 * depth + 8, 1, false, true, false},      // whole runs
               {rows - 2, columns + 4, 7 * depth + 3, 2, true, false, false},  // pairs
               {17 * rows + 3, columns + 1, 5, 1, true, true, false},
               {rows - 1, 7, depth + 1, 1, false, false, true}};
  Context ctx = context();
  if (tile.widened && ctx.info().architecture != "wave32") return;
  const Launch launch{false, 0, ctx.info().wave_width, 1};
  for (const auto& [m, n, k, splits, turn_a, turn_b, turn_c] : forms) {
    CAPTURE(type, number, m, n, k);
    const Array a = normal(type, {m, k}, Seed{1}), b = normal(type, {k, n}, Seed{2}), c = normal(type, {m, n}, Seed{3});
    const auto place = [&](const Array& array, bool turn) { return OnDevice{ctx, turn ? transposed(array) : array}; };
    const auto view = [](const View& stored, bool turn) {
      const View batch = stored.reshape({1, stored.extent(0), stored.extent(1)});
      return turn ? batch.transpose(1, 2) : batch;
    };
    const OnDevice left = place(a, turn_a), right = place(b, turn_b), out = place(c, turn_c);
    const Buffer partial{ctx, Type::f64, {splits, m, n}};
    gemms::run_plan(launch, {0.75, view(left, turn_a), view(right, turn_b), -2, view(out, turn_c)},
                    {number, splits, splits > 1 ? 4 * depth : k}, splits > 1 ? partial.data() : nullptr);
    CHECK(worst_ratio(turn_c ? transposed(out.download()) : out.download(), reference::gemm(0.75, a, b, -2, c)) <= 1);

    if (m > 2 * rows || (number >= 0 && tile.threads == 0 && splits == 1)) continue;  // a wave's tile has no epilogue
    const Array bias = normal(type, {n}, Seed{4});
    const OnDevice biases{ctx, bias}, layer = place(c, turn_c);
    const View result = view(layer, turn_c);
    gemms::run_plan(launch,
                    {1,
                     view(left, turn_a),
                     view(right, turn_b),
                     0,
                     result,
                     {biases.data(), type, {1, m, n}, {0, 0, 1}},
                     result,
                     Activation::gelu},
                    {number, splits, splits > 1 ? 4 * depth : k}, splits > 1 ? partial.data() : nullptr);
    CHECK(worst_ratio(turn_c ? transposed(layer.download()) : layer.download(),
                      reference::dense(a, transposed(b), bias, Activation::gelu, c)) <= 1);
  }
}

TEST_CASE("packs of small matrices keep the bound in each layout", "[gemm][teams]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::f16, Type::bf16);
  const Shape size = GENERATE(Shape{23, 19, 5, 14}, Shape{9, 1, 35, 1}, Shape{3, 16, 8, 40});
  const int turn = GENERATE(0, 1);
  const Index batch = size[0], m = size[1], n = size[2], k = size[3];
  CAPTURE(type, m, turn);
  const Array a = normal(type, {batch, turn ? k : m, turn ? m : k}, Seed{1});
  const Array b = normal(type, {batch, turn ? n : k, turn ? k : n}, Seed{2}), c = normal(type, {batch, m, n}, Seed{3});
  Context ctx = context();
  const OnDevice left{ctx, a, 1}, right{ctx, b, 2}, out{ctx, c, 3};
  gemms::run_plan({false, 0, ctx.info().wave_width, 1},
                  {0.75, left.transpose(1, 1 + turn), right.transpose(1, 1 + turn), -2, out},
                  {gemms::Plan::kPacks, 1, k}, nullptr);
  const Array result = out.download();
  for (Index i = 0; i < batch; ++i)
    CHECK(worst_ratio(result[i], reference::gemm(0.75, turn ? transposed(a[i]) : a[i], turn ? transposed(b[i]) : b[i],
                                                 -2, c[i])) <= 1);
}

TEST_CASE("bundles of small matrices keep the bound in each layout, off 16-byte boundaries", "[gemm][teams]") {
  const Type type = GENERATE(Type::f16, Type::bf16);
  // Several in a team, and several teams; less than 16 bytes; the largest; whole Quads.
  const Shape size = GENERATE(Shape{19, 19, 5, 14}, Shape{1, 1, 3, 1}, Shape{3, 37, 18, 49}, Shape{2, 64, 64, 62},
                              Shape{3, 24, 40, 40});
  const int turn = GENERATE(0, 1);
  const Index batch = size[0], m = size[1], n = size[2], k = size[3];
  CAPTURE(type, m, turn);
  const Array a = normal(type, {batch, turn ? k : m, turn ? m : k}, Seed{1}), b = normal(type, {k, n}, Seed{2});
  const Array c = normal(type, {batch + 1, turn ? n : m, turn ? m : n}, Seed{3});
  Context ctx = context();
  const OnDevice left{ctx, a, k % 8 != 0}, right{ctx, b}, out{ctx, c};
  const GemmCall call{0.75,
                      left.transpose(1, 1 + turn),
                      {right.data(), type, {batch, k, n}, {0, n, 1}},
                      -2.0 * turn,
                      out.slice(0, 1, batch).transpose(1, 1 + turn)};
  gemms::run_plan({false, 0, ctx.info().wave_width, 1}, call, {gemms::Plan::kBundles, 1, k}, nullptr);
  const Array result = out.download();
  const auto upright = [&](const Array& matrix) { return turn ? transposed(matrix) : matrix; };
  CHECK(result[0].values == c[0].values);
  for (Index i = 0; i < batch; ++i)
    CHECK(worst_ratio(upright(result[i + 1]), reference::gemm(0.75, upright(a[i]), b, call.beta, upright(c[i + 1]))) <=
          1);
}

}  // namespace ferry::test
