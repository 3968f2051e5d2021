#include <ferry/attention.hpp>

#include <cmath>
#include <utility>

#include "ops/attention/multi_head.hpp"
#include "support/paged.hpp"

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
  skip_f64_on_vulkan(type);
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

TEST_CASE("tuned attention keeps the bound for prompts and for a few queries", "[multi_head][tuned_heads]") {
  struct Sizes {
    Index queries, keys, heads, key_heads, width, values;
  };
  // Each width, ragged tiles, more items than compute units, splits, a group past an item's rows, and unseeing queries.
  const Sizes s =
      GENERATE(Sizes{to_fill_a_gpu(1300, 45), to_fill_a_gpu(1400, 70), 8, 2, 40, 56},
               Sizes{sized(290, 35), sized(280, 30), 2, 2, 128, 128}, Sizes{9, sized(2100, 520), 1, 1, 80, 96},
               Sizes{1, 40, 131, 1, 8, 8}, Sizes{1, sized(5000, 300), 4, 1, 72, 128}, Sizes{2, 1, 3, 3, 64, 32},
               Sizes{1, 161, 18, 1, 128, 64});
  const Mask mask = GENERATE(Mask::none, Mask::causal);
  CAPTURE(s.queries, s.keys, s.width, mask);
  Context ctx = context();
  require_tuned(ctx);
  const Array q = normal(Type::bf16, {2, s.queries, s.heads, s.width}, Seed{1});
  const Array v = normal(Type::bf16, {2, s.keys, s.key_heads, s.values}, Seed{3});
  Array k = normal(Type::bf16, {2, s.keys, s.key_heads, s.width}, Seed{2});
  for (Index i = k.size() * 9 / 10; i < k.size(); ++i) k.values[i] *= 4;  // so that sums are rescaled
  const OnDevice queries{ctx, q, 8}, keys{ctx, k, 16}, values{ctx, v, 8};
  const OnDevice result{ctx, nans(Type::bf16, {2, s.queries, s.heads, s.values}), 8};
  const auto run = [&] { return multi_head_attention(ctx, queries, keys, values, 0.25, mask, result), result.bytes(); };
  CHECK((run() == run()));
  CHECK(ctx.last_kernel().tuned);
  const Array out = result.download();
  for (Index b = 0; b < 2; ++b) {
    const Array own_q = q[b], own_k = k[b], own_v = v[b], own_out = out[b];
    for (Index t = s.queries - 1; t >= 0; t -= s.queries > 300 ? 37 : 1) {
      const Index seen = mask == Mask::causal ? t + 1 + s.keys - s.queries : s.keys;
      CHECK(worst_ratio(own_out[t], reference::multi_head(own_q[t], own_k, own_v, std::max<Index>(seen, 0), 0.25)) <=
            1);
    }
  }
}

TEST_CASE("grouped attention keeps the bound on pages, with a window, sinks and a missing page",
          "[multi_head][tuned_heads][teams]") {
  constexpr Index kHeads = 4, kKeyHeads = 2, kWidth = 64, kPage = 16;
  constexpr float kScale = 0.125f;
  const bool prompts = GENERATE(false, true);
  const Index window = GENERATE(0, 50), longest = sized(700, 140);
  CAPTURE(prompts, window);
  PagedBatch batch{
      Type::bf16, kKeyHeads * kWidth, kPage, {{longest, prompts ? 45 : 1}, {9, 0}, {5, prompts ? 5 : 2}, {70, 1}}};
  const double lost = std::exchange(batch.page_table.at(0, longest / kPage - 4), -1);
  const Array projected = normal(Type::bf16, {batch.tokens(), kHeads + 2 * kKeyHeads, kWidth}, Seed{1});
  const Array sinks = normal(Type::bf16, {kHeads}, Seed{2}, 2);
  Context ctx = context();
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(kernels);
    const CacheOnDevice keys{ctx, batch}, values{ctx, batch};
    const OnDevice in{ctx, projected}, out{ctx, nans(Type::bf16, {batch.tokens(), kHeads, kWidth})};
    const OnDevice turned{ctx, nans(Type::bf16, {batch.tokens(), kHeads, kWidth})};
    const OnDevice frequencies{ctx, Array{Type::f32, {1}}}, of_heads{ctx, Array{Type::f32, {kHeads}, sinks.values}};
    internal::attend_grouped(ctx, {in, turned, {frequencies}, kScale, keys, values, {}, {}, 0, window, of_heads},
                             BatchOnDevice{ctx, batch}, out);
    CHECK(ctx.last_kernel().tuned == (kernels == Kernels::tuned));
    const Array result = out.download(), all_keys = keys.download(), all_values = values.download();
    for (Index t = 0; t < batch.tokens(); ++t) {
      std::vector<double> slots = batch.visible[t];
      if (window > 0 && std::ssize(slots) > window) slots.erase(slots.begin(), slots.end() - window);
      std::erase_if(slots, [&](double slot) { return Index(slot) / kPage == Index(lost); });
      // A sink is one more key, which alone meets one more column of the queries.
      const Index count = std::ssize(slots) + 1;
      Array q{Type::bf16, {kHeads, kWidth + 1}}, k{Type::bf16, {count, kKeyHeads, kWidth + 1}};
      Array v{Type::bf16, {count, kKeyHeads, kWidth}};
      const Array token = projected[t];
      for (Index h = 0; h < kHeads; ++h) {
        std::ranges::copy(token[h].values, &q.at(h, 0));
        q.at(h, kWidth) = sinks.values[h] / kScale;
      }
      for (Index row = 0; row < count * kKeyHeads; ++row) {
        k.at(row, kWidth) = row / kKeyHeads == count - 1;
        if (row / kKeyHeads == count - 1) continue;
        const Index first = (Index(slots[row / kKeyHeads]) * kKeyHeads + row % kKeyHeads) * kWidth;
        std::copy_n(&all_keys.values[first], kWidth, &k.at(row, 0));
        std::copy_n(&all_values.values[first], kWidth, &v.at(row, 0));
      }
      CHECK(worst_ratio(result[t], reference::multi_head(q, k, v, count, kScale)) <= 1);
    }
  }
}

TEST_CASE("in bf16 too, a later key's NaN reaches no earlier query", "[multi_head][tuned_heads][edge][teams]") {
  const Array q = normal(Type::bf16, {1, 20, 1, 16}, Seed{1});
  Array k = normal(Type::bf16, {1, 20, 1, 16}, Seed{2});
  k.at(19, 3) = NAN;
  Context ctx = context();
  const OnDevice keys{ctx, k}, out{ctx, Array{Type::bf16, q.shape}};
  multi_head_attention(ctx, OnDevice{ctx, q}, keys, keys, 1, Mask::causal, out);
  const Array result = out.download()[0];
  for (Index t = 0; t < 19; ++t)
    CHECK(worst_ratio(result[t], reference::multi_head(q[0][t], k[0], k[0], t + 1, 1)) <= 1);
  CHECK(std::isnan(result.at(19, 0)));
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
