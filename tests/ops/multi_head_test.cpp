#include <ferry/attention.hpp>

#include <cmath>

#include "support/device.hpp"

namespace ferry::test {

TEST_CASE("multi_head_attention keeps its bound, grouped or not, causal or not", "[multi_head][teams]") {
  struct Sizes {
    Index queries, keys, heads, key_heads, width, values, value_padding = 3;
  };
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16);
  // Keys that are split, with values past a wave's columns; more queries than keys, in aligned rows; no keys.
  const Sizes s =
      GENERATE(Sizes{2, sized(530, 140), 4, 2, 19, 131}, Sizes{5, 3, 3, 3, 16, 5}, Sizes{2, 0, 2, 1, 4, 4},
               // For flash attention: each width, ragged tiles, splits, and a group past a tile's rows.
               Sizes{sized(150, 45), sized(170, 70), 3, 1, 40, 56, 8}, Sizes{sized(90, 35), 80, 2, 1, 128, 136, 8},
               Sizes{1, 600, 4, 1, 72, 64, 8}, Sizes{2, 40, 35, 1, 192, 8, 8});
  const Mask mask = GENERATE(Mask::none, Mask::causal);
  CAPTURE(type, s.keys, s.width, mask);
  if (type == Type::f64 && s.value_padding == 8 && is_emulated()) return;
  const Array q = normal(type, {2, s.queries, s.heads, s.width}, Seed{1});
  const Array k = normal(type, {2, s.keys, s.key_heads, s.width}, Seed{2});
  const Array v = normal(type, {2, s.keys, s.key_heads, s.values}, Seed{3});
  Context ctx = context();
  const OnDevice heads_first{ctx, nans(type, {2, s.heads, s.queries, s.values}), 1};
  multi_head_attention(ctx, OnDevice{ctx, q, 8}, OnDevice{ctx, k, 16}, OnDevice{ctx, v, s.value_padding}, 0.5, mask,
                       heads_first.transpose(1, 2));
  const Array out = heads_first.download();
  for (Index b = 0; b < 2; ++b)
    for (Index t = 0; t < s.queries; ++t) {
      Array token{type, {s.heads, s.values}};
      for (Index h = 0; h < s.heads; ++h) std::ranges::copy(out[b][h][t].values, &token.at(h, 0));
      const Index seen = mask == Mask::causal ? t + 1 + s.keys - s.queries : s.keys;
      CHECK(worst_ratio(token, reference::multi_head(q[b][t], k[b], v[b], std::max<Index>(seen, 0), 0.5)) <= 1);
    }
}

TEST_CASE("causal attention never reads a later key, and takes scores that would overflow exp",
          "[multi_head][edge][teams]") {
  Context ctx = context();
  const OnDevice q{ctx, Array{Type::f32, {1, 3, 1, 1}, 100.0}}, k{ctx, Array{Type::f32, {1, 3, 1, 1}, {5, 9, NAN}}};
  const OnDevice out{ctx, Array{Type::f32, {1, 3, 1, 1}}};
  multi_head_attention(ctx, q, k, k, 1, Mask::causal, out);
  const std::vector<double> result = out.download().values;
  CHECK((result[0] == 5 && result[1] == 9 && std::isnan(result[2])));
}

TEST_CASE("multi_head_attention names a bad argument", "[multi_head]") {
  Context ctx = context();
  const OnDevice q{ctx, nans(Type::f32, {1, 2, 3, 4})}, out{ctx, nans(Type::f32, {1, 2, 3, 4})};
  const View two = q.slice(2, 0, 2);
  CHECK_THROWS_WITH(multi_head_attention(ctx, q, two, two, 1, Mask::none, out),
                    Says("k has 2 heads; expected a divisor"));
  CHECK_THROWS_WITH(multi_head_attention(ctx, q, q, two, 1, Mask::none, out), Says("v has shape"));
  CHECK_THROWS_WITH(multi_head_attention(ctx, q, q, q, 1e300, Mask::none, out), Says("scale is 1e+300"));
  CHECK_THROWS_WITH(multi_head_attention(ctx, q, q, q, 1, Mask::none, q), Says("out overlaps q"));
}

}  // namespace ferry::test
