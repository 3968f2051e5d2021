// Operators on GGUF's block types. Matrices are drawn from blocks whose values the gguf package gave.
#include <ferry/elementwise.hpp>
#include <ferry/linear.hpp>

#include <random>

#include "lib/checkpoint/gguf.hpp"
#include "support/device.hpp"
#include "support/files.hpp"

namespace ferry::test {
namespace {

Type any_gguf_type() { return Type(GENERATE(Catch::Generators::range(int(Type::q4_0), int(Type::mxfp4_gguf) + 1))); }

struct GgufMatrix {
  GgufMatrix(Context& ctx, Type type, Index count, Index rows, Index columns)
      : values{Type::f32, {count * rows, columns}},
        buffer{ctx, type, {count, rows, columns / gguf_block(type).values * gguf_block(type).bytes}} {
    const fs::path path = checkpoint("blocks.gguf");
    const std::vector<Tensor> tensors = read_gguf(path).tensors;
    const auto own = std::ranges::find(tensors, type, &Tensor::type);
    const InputFile file{path};
    const std::string blocks = file.read_text(own->offset, own->bytes);
    std::vector<float> known(own[1].bytes / 4);
    file.read(own[1].offset, own[1].bytes, known.data());

    const auto [size, bytes] = gguf_block(type);
    std::mt19937 random{unsigned(columns)};
    std::string drawn;
    for (Index first = 0; first < values.size(); first += size) {
      const Index block = Index(random()) % own->shape[0];
      drawn += blocks.substr(block * bytes, bytes);
      std::copy_n(&known[block * size], size, &values.values[first]);
    }
    ctx.upload({drawn.data(), type, View{buffer}.extents()}, buffer);
  }

  Array values;
  Buffer buffer;
};

}  // namespace

TEST_CASE("GGUF's blocks dequantise and embed to the gguf package's values", "[formats][gguf]") {
  const Type type = any_gguf_type();
  CAPTURE(type);
  Context ctx = context();
  const GgufMatrix w{ctx, type, 1, 9, 768};
  const View matrix = View{w.buffer}[0];
  for (const Type out_type : {Type::f32, Type::f16}) {
    const OnDevice out{ctx, nans(out_type, {9, 768}), 3};
    dequantize(ctx, {matrix}, out);
    CHECK((out.download().values == Array{out_type, {9, 768}, w.values.values}.values));
  }
  const OnDevice rows{ctx, nans(Type::bf16, {3, 768}), 8};
  embed(ctx, matrix, OnDevice{ctx, list({9, 7, -1})}, rows);
  const Array found = rows.download();
  CHECK((found[1].values == Array{Type::bf16, {768}, w.values[7].values}.values));
  CHECK((found[0].values == std::vector<double>(768) && found[2].values == found[0].values));
}

TEST_CASE("products on GGUF's blocks keep their bound, alone and in groups", "[linear][gguf][teams]") {
  const Type type = any_gguf_type();
  // A software driver compiles for seconds, and the case above has decoded every type.
  if (is_vulkan() && !is_real_gpu() && !std::getenv("FERRY_TEST_ALL_TYPES") && type != Type::q4_0 &&
      type != Type::q4_k && type != Type::iq2_xxs)
    return;
  struct Sizes {
    Type x;
    Index tokens, rows, blocks, padding;
  };
  // One token; a few, which are not aligned; both tiles of the matrix units.
  const Sizes sizes = GENERATE(Sizes{Type::bf16, 1, 37, 5, 0}, Sizes{Type::f32, 3, 9, 3, 1},
                               Sizes{Type::bf16, 9, 20, 5, 8}, Sizes{Type::bf16, sized(150, 35), sized(140, 20), 1, 0});
  const Index columns = sizes.blocks * gguf_block(type).values, tokens = sizes.tokens;
  CAPTURE(type, tokens, columns);
  Context ctx = context();
  const GgufMatrix w{ctx, type, 2, sizes.rows, columns};
  const Array x = normal(sizes.x, {tokens, columns}, Seed{1});
  const double bound = double(columns + 8) * 0x1p-23 + (sizes.x == Type::bf16 && tokens > 4 ? 0x1p-8 : 0);
  const auto expected = [&](const Array& groups) {
    reference::Bounded sums{tokens * sizes.rows};
    for (Index i = 0; i < tokens * sizes.rows; ++i)
      for (Index c = 0, t = i / sizes.rows, group = Index(groups.values[t]); c < columns && group < 2; ++c) {
        const double term = x.at(t, c) * w.values.at(group * sizes.rows + i % sizes.rows, c);
        sums.values[i] += term, sums.bounds[i] += bound * std::abs(term);
      }
    return sums;
  };
  const OnDevice in{ctx, x, sizes.padding}, out{ctx, nans(Type::f32, {tokens, sizes.rows}), 1};
  linear(ctx, in, {View{w.buffer}[1]}, out);
  CHECK(worst_ratio(out.download(), expected({Type::i32, {tokens}, 1})) <= 1);
  const Array groups = integers({tokens}, Seed{2}, 0, 3);
  grouped_linear(ctx, in, OnDevice{ctx, groups}, {w.buffer}, out);
  CHECK(worst_ratio(out.download(), expected(groups)) <= 1);
}

TEST_CASE("the tuned product on GGUF's blocks keeps its bound, whatever the sizes of x", "[linear][gguf][tuned]") {
  // Each type has rows abreast in several bands. Two have rows in pieces, and one a row that is off 16-byte boundaries.
  const auto [type, rows, columns] =
      GENERATE(table<Type, Index, Index>({{Type::q8_0, 8, 16448},
                                          {Type::iq2_xxs, 8, 33024},
                                          {Type::q4_0, 4, 576},
                                          {Type::boolean, to_fill_a_gpu(1400, 40), 1280}}));
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  for (Type own = Type::q4_0; is_gguf(own); own = Type(int(own) + 1)) {
    if (is_gguf(type) && own != type) continue;
    CAPTURE(own, columns);
    const GgufMatrix w{ctx, own, 1, rows, columns};
    // Among 64 neighbours: all of one size, large or small; sizes far apart; and the largest mantissa.
    Array x = normal(Type::bf16, {2, columns}, Seed{1});
    for (Index c = 0; c < columns; ++c) x.at(0, c) = std::ldexp(x.at(0, c), c / 64 % 3 ? -70 : -73 - int(c % 29));
    for (Index c = 0; c < columns; ++c)
      x.at(1, c) = std::ldexp(c % 64 == 5 ? (c % 128 < 64 ? 1 : -1) * 255 / 32.0 : x.at(1, c), 60);
    reference::Bounded sums{2 * rows};
    for (Index i = 0; i < 2 * rows; ++i)
      for (Index first = 0; first < columns; first += 64) {
        double largest = 0, of_weights = 0;
        for (Index c = first; c < first + 64; ++c) {
          const double weight = w.values.at(i % rows, c), input = x.at(i / rows, c);
          sums.values[i] += weight * input, largest = std::max(largest, std::abs(input)),
                                            of_weights += std::abs(weight);
        }
        sums.bounds[i] += 0x1p-21 * largest * of_weights;
      }
    const OnDevice out{ctx, nans(Type::f32, {2, rows}), 1};
    linear(ctx, OnDevice{ctx, x, 8}, {View{w.buffer}[0]}, out);
    CHECK(worst_ratio(out.download(), sums) <= 1);

    x.at(1, columns - 1) = HUGE_VAL;
    linear(ctx, OnDevice{ctx, x}, {View{w.buffer}[0]}, out);
    const Array found = out.download();
    CHECK((std::isfinite(found.at(0, 0)) && !std::isfinite(found.at(1, 0)) && !std::isfinite(found.at(1, rows - 1))));
  }
}

TEST_CASE("on request the host rounds x to int8, and says so", "[linear][gguf][host]") {
  const Type type = any_gguf_type(), x_type = GENERATE(Type::f32, Type::bf16);
  CAPTURE(type, x_type);
  Context ctx{Device::host(), {.activations = Activations::int8}};
  const Index tokens = x_type == Type::f32 ? 1 : 4, rows = 7, columns = 6400;  // which four tokens take in two patches
  const GgufMatrix w{ctx, type, 1, rows, columns};
  Array x = normal(x_type, {tokens, columns}, Seed{1});
  const OnDevice out{ctx, nans(Type::f32, {tokens, rows})};
  linear(ctx, OnDevice{ctx, x}, {View{w.buffer}[0]}, out);
#ifdef __x86_64__
  REQUIRE(ctx.last_kernel().int8_activations);
#else
  SKIP("only x86 has such loops");
#endif
  reference::Bounded sums{tokens * rows};
  for (Index i = 0; i < tokens * rows; ++i)
    for (Index first = 0; first < columns; first += 32) {
      float largest = 0;
      for (Index c = first; c < first + 32; ++c) largest = std::max(largest, float(std::abs(x.at(i / rows, c))));
      for (Index c = first; c < first + 32; ++c) {
        const float scale = largest / 127, code = std::nearbyint(float(x.at(i / rows, c)) * (1 / scale));
        const double term = w.values.at(i % rows, c) * code * scale;
        sums.values[i] += term, sums.bounds[i] += 0x1p-20 * std::abs(term);
      }
    }
  CHECK(worst_ratio(out.download(), sums) <= 1);

  x.at(0, 40) = -HUGE_VAL;
  linear(ctx, OnDevice{ctx, x}, {View{w.buffer}[0]}, out);
  CHECK(std::isnan(out.download().at(0, rows - 1)));
  ctx.set_activations(Activations::wide);
  linear(ctx, OnDevice{ctx, x}, {View{w.buffer}[0]}, out);
  CHECK(!ctx.last_kernel().int8_activations);
}

TEST_CASE("GGUF's rows must be whole blocks, at their alignment", "[linear][gguf]") {
  Context ctx = context();
  const Buffer bytes{ctx, Type::q4_k, {2, 304}};
  const OnDevice x{ctx, normal(Type::f32, {1, 256}, Seed{1})}, out{ctx, nans(Type::f32, {1, 2})};
  const View all = bytes;
  CHECK_THROWS_WITH(linear(ctx, x.slice(1, 0, 128), {all}, out), Says("q4_k, which needs a multiple of 256 columns"));
  CHECK_THROWS_WITH(linear(ctx, x, {all.slice(1, 8, 144)}, out), Says("must start on 16-byte boundaries"));
  CHECK_THROWS_WITH(linear(ctx, x, {all.slice(1, 0, 144), x}, out), Says("takes no scales"));
  CHECK_THROWS_WITH(embed(ctx, all, OnDevice{ctx, list({0})}, x), Says("304 bytes; expected a multiple of 144"));
}

}  // namespace ferry::test
