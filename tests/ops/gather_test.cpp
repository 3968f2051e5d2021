#include <ferry/gather.hpp>

#include "support/permuted.hpp"

namespace ferry::test {

TEST_CASE("gather and scatter_add give the exact bits, and pass over indices out of range", "[gather]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16, Type::i64);
  const struct {
    Shape listed, indices;
    int axis;
    Index extent;
  } forms[] = {{{300, sized(70, 3)}, {300, 1}, 0, 11},  // three passes of the merge, and runs of the host
               {{2, 19, 3}, {2, 19, 3}, 1, 5},
               {{3, 2, 17}, {3, 1, 17}, 2, 40},
               {{sized(5000, 20)}, {sized(5000, 20)}, 0, sized(3000, 30)},  // two digits of the radix sort
               {{2, 0}, {1, 0}, 1, 4}};
  Context ctx = context();
  for (const auto& [listed, index_shape, axis, extent] : forms) {
    CAPTURE(type, axis, extent);
    Shape shape = listed;
    shape[axis] = extent;
    const auto values = [&](const Shape& of, Seed seed) {
      return type == Type::i64 ? Array{type, of, integers(of, seed, -99, 99).values} : normal(type, of, seed);
    };
    const Array table = values(shape, Seed{1}), terms = values(listed, Seed{2});
    Array indices = integers(index_shape, Seed{3}, int(-extent - 2), int(extent + 2));
    if (type == Type::f64 && indices.size() > 1)
      indices.type = Type::i64, indices.values[0] = 0x1p32, indices.values[1] = -0x1p63;
    const int other = listed.rank() == 3 ? 2 : 0;
    const Permuted places{ctx, indices, 0, other}, sums{ctx, table, 0, other / 2};
    const ConstView given = listed.rank() == 2 ? places.reshape({listed[axis]}) : ConstView{places};
    if (terms.size() > 0) {
      const OnDevice out{ctx, terms};
      gather(ctx, sums, axis, given, out);
      CHECK(out.download().values == reference::gather(table, axis, indices, listed).values);
    }
    if (is_vulkan()) continue;
    scatter_add(ctx, Permuted{ctx, terms, 0, other}, axis, given, sums);
    CHECK(sums.download().values == reference::scatter_add(terms, axis, indices, table).values);
  }
}

TEST_CASE("gather and scatter_add reject what their contracts forbid", "[gather][arguments]") {
  Context ctx = context();
  const OnDevice x{ctx, Array{Type::f32, {4, 3}}}, out{ctx, Array{Type::f32, {2, 3}}}, two{ctx, list({0, 1})};
  CHECK_THROWS_WITH(gather(ctx, x, 2, two, out), Says("axis is 2; expected 0 to 1"));
  CHECK_THROWS_WITH(gather(ctx, x, 1, two, out), Says("out has shape [2, 3]; expected [4, *]"));
  CHECK_THROWS_WITH(scatter_add(ctx, x, 0, two, out), Says("indices has shape [2]; expected [4]"));
  CHECK_THROWS_WITH(gather(ctx, x, 0, two, x.slice(0, 0, 2)), Says("out overlaps x"));
}

}  // namespace ferry::test
