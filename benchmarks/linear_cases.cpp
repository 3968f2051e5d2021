// Matrix products, and the head with its sampling.
#include <ferry/fused.hpp>
#include <ferry/linear.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "benchmarks/case.hpp"
#include "offload/integers.hpp"

namespace ferry::bench {
namespace {

// One token's output, checked on three bands of 128 rows.
double product_error(const Data& d, const ConstView& x, const Weights& matrix, const ConstView& out) {
  const Index rows = out.extent(0);
  double worst = 0;
  for (const Index band : sample_of((rows + 127) / 128)) {
    const Index first = band * 128, count = std::min<Index>(128, rows - first);
    auto expected = reference::linear(d.fetch(x), d.fetch(rows_of(matrix, first, count)));
    if (is_gguf(matrix.values.type()))  // whose weights may be rounded
      for (double& bound : expected.bounds) bound *= 1 + 0x1p15 / double(x.size() + 8);
    const Array actual = d.fetch(out.slice(0, first, count));
    worst = std::max(worst, d.used_fp8_activations() ? reference::worst_row_error(actual, expected.values) / 0x1p-4
                                                     : reference::worst_ratio(actual, expected));
  }
  return worst;
}

enum class Product { linear, batched, grouped };

// `count` matrices, each applied to `tokens` tokens.
Case product_case(Product product, std::string name, Type type, Index count, Index tokens, Index rows, Index columns) {
  const double weights = double(count * rows * columns);
  return {std::move(name), weights * bytes_a_weight(type) + 2.0 * count * tokens * (rows + columns),
          2 * weights * tokens, [=](Data& d, Index sets) {
            std::vector<Weights> stacks(sets);
            for (Weights& stack : stacks) stack = d.weights(type, count, rows, columns);
            const View x = d.normal(Type::bf16, {sets, count, tokens, columns});
            const View out = d.output(Type::bf16, {sets, count, tokens, rows});
            Array group_list{Type::i32, {count * tokens}};
            for (Index i = 0; i < group_list.size(); ++i) group_list.values[i] = Index{i / tokens};
            const View groups = d.from(group_list);
            const auto call = [=, &d](Index s) {
              if (product == Product::linear) linear(d.ctx, x[s][0], matrix_of(stacks[s], 0), out[s][0]);
              if (product == Product::batched) batched_linear(d.ctx, x[s], stacks[s], out[s]);
              if (product == Product::grouped)
                grouped_linear(d.ctx, x[s].reshape({count * tokens, columns}), groups, stacks[s],
                               out[s].reshape({count * tokens, rows}));
            };
            const auto error = [=, &d] {
              double worst = 0;
              for (const Index i : sample_of(count * tokens))
                worst = std::max(worst, product_error(d, x[0][i / tokens][i % tokens], matrix_of(stacks[0], i / tokens),
                                                      out[0][i / tokens][i % tokens]));
              return worst;
            };
            return Work{call, error};
          }};
}

Case linear_case(Type type, Index count, const Widths& w) {
  return product_case(Product::linear, fmt::format("linear/{}/tokens{}", format_name(type), count), type, 1,
                      w.scaled(count), w.projection, round_up(w.hidden, is_gguf(type) ? gguf_block(type).values : 1));
}

// With `head`, the logits are first made from a hidden state. A drawn id is right if top-p keeps it.
Case sample_case(bool head, float temperature, Index count, const Widths& w) {
  const Index tokens = w.scaled(count), vocabulary = w.vocabulary, hidden = head ? w.hidden : 0;
  const Sampling sampling{.temperature = temperature, .top_p = 0.95f, .seed = 1};
  const char* name = head ? "head_sample" : temperature > 0 ? "sample/top_p" : "sample/greedy";
  return {
      fmt::format("{}/tokens{}", name, count), head ? 2.0 * vocabulary * hidden : 4.0 * tokens * vocabulary,
      2.0 * tokens * vocabulary * hidden, [=](Data& d, Index sets) {
        const Weights heads = head ? d.weights(Type::bf16, sets, vocabulary, hidden) : Weights{};
        const View x = d.normal(Type::bf16, {sets, tokens, hidden}, 3);
        const View logits = d.normal(Type::f32, {sets, tokens, vocabulary}, 3);
        const View counters = d.from({Type::i64, {tokens}, choose(d.random, tokens, tokens)});
        const View ids = d.output(Type::i32, {sets, tokens});
        const auto call = [=, &d](Index s) {
          if (head) return head_sample(d.ctx, x[s], matrix_of(heads, s), sampling, counters, logits[s], ids[s]);
          sample(d.ctx, logits[s], sampling, counters, ids[s]);
        };
        const auto error = [=, &d] {
          double worst = 0;
          for (const Index t : sample_of(tokens)) {
            const auto id = Index(d.fetch(ids[0]).values[t]);
            if (id < 0 || id >= vocabulary || reference::distribution(d.fetch(logits[0][t]).values, sampling)[id] == 0)
              return HUGE_VAL;
            if (head) worst = std::max(worst, product_error(d, x[0][t], matrix_of(heads, 0), logits[0][t]));
          }
          return worst;
        };
        return Work{call, error};
      }};
}

}  // namespace

void add_linear_cases(std::vector<Case>& cases, const Widths& w) {
  cases.push_back(portable(linear_case(Type::bf16, 1, w)));
  for (const Type type : {Type::bf16, Type::e4m3, Type::e2m1x2})
    for (const Index tokens : {1, 16, 32, 64, 512, 4096}) cases.push_back(linear_case(type, tokens, w));
  for (const Type type : {Type::e4m3, Type::e2m1x2})
    for (const Index tokens : {16, 64, 4096}) add_both_activations(cases, linear_case(type, tokens, w));
  for (const Type type : {Type::q8_0, Type::q4_k, Type::iq2_xxs})
    cases.insert(cases.end(),
                 {linear_case(type, 1, w), portable(linear_case(type, 1, w)), portable(linear_case(type, 512, w))});
  cases.push_back(product_case(Product::batched, "batched_linear/bf16/tokens1", Type::bf16, w.heads, 1, 512, 192));
  cases.push_back(product_case(Product::grouped, "grouped_linear/bf16/groups16", Type::bf16, 16, 2, w.inner, w.hidden));
  for (const Index tokens : {1, 32}) {
    cases.push_back(sample_case(false, 0, tokens, w));
    cases.push_back(sample_case(false, 1, tokens, w));
    cases.push_back(sample_case(true, 1, tokens, w));
  }
}

}  // namespace ferry::bench
