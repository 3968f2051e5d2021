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
