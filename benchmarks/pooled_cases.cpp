// DeepSeek-V4's own operators: hyper-connections, and attention over a window and pooled keys.
#include <ferry/pooled.hpp>
#include <ferry/streams.hpp>

#include <fmt/core.h>

#include "benchmarks/case.hpp"
#include "benchmarks/sequences.hpp"
#include "tests/reference/pooled.hpp"
#include "tests/reference/streams.hpp"

namespace ferry::bench {
namespace {

constexpr Index kStreams = 4, kMixes = kStreams * (1 + kStreams);

Case join_case(Index count, const Widths& w) {
  const Index tokens = w.scaled(count), rows = kStreams + kMixes, columns = kStreams * w.hidden;
  return {fmt::format("join_streams/tokens{}", count), 2.0 * tokens * (columns + w.hidden) + 4.0 * rows * columns,
          2.0 * tokens * rows * columns, [=](Data& d, Index sets) {
            const View streams = d.normal(Type::bf16, {sets, tokens, kStreams, w.hidden});
            const View projections = d.normal(Type::f32, {sets, rows, columns}, 1 / std::sqrt(float(columns)));
            const View base = d.normal(Type::f32, {rows}), scale = d.normal(Type::f32, {3}, 0.1f, 1);
            const View mix = d.output(Type::f32, {sets, tokens, kMixes});
            const View out = d.output(Type::bf16, {sets, tokens, w.hidden});
            const auto connection = [=](Index s) { return HyperConnection{projections[s], base, scale}; };
            const auto error = [=, &d] {
              const HyperConnection c = connection(0);
              const reference::ExactConnection exact{
                  d.fetch(c.projection), d.fetch(base), d.fetch(scale), c.norm_eps, c.eps, c.rounds};
              double worst = 0;
              for (const Index t : sample_of(tokens)) {
                const Array x = d.fetch(streams[0].slice(0, t, 1));
                worst = std::max({worst, worst_ratio(d.fetch(out[0][t]), exact.joined(x)),
                                  worst_ratio(d.fetch(mix[0][t]), exact.mixes(x))});
              }
              return worst;
            };
            return Work{[=, &d](Index s) { join_streams(d.ctx, streams[s], connection(s), mix[s], out[s]); }, error};
          }};
}

// It works in place, so its weights keep the streams' size over many calls, and the check makes a call of its own.
Case add_case(Index count, const Widths& w) {
  const Index tokens = w.scaled(count);
  return {fmt::format("add_to_streams/tokens{}", count), 2.0 * tokens * w.hidden * (2 * kStreams + 1),
          2.0 * tokens * w.hidden * kMixes, [=](Data& d, Index sets) {
            const View streams = d.normal(Type::bf16, {sets, tokens, kStreams, w.hidden});
            const View y = d.normal(Type::bf16, {sets, tokens, w.hidden});
            const View mix = d.normal(Type::f32, {sets, tokens, kMixes}, 0.02f, 0.15f);
            const auto call = [=, &d](Index s) { add_to_streams(d.ctx, y[s], mix[s], streams[s]); };
            const auto error = [=, &d] {
              const auto last = [&](const View& all) { return d.fetch(all[0].slice(0, tokens - 1, 1)); };
              const reference::Bounded expected = reference::add_to_streams(last(y), last(mix), last(streams));
              return call(0), worst_ratio(last(streams), expected);
            };
            return Work{call, error};
          }};
}

// The layers with long groups and no indexer. The last token completes a group.
Case pooled_case(Index count, const Widths& w) {
  constexpr Index kWidth = 512, kRotary = 64, kWindow = 128, kRatio = 128, kPage = Sequences::kPage;
  const Index tokens = w.scaled(count), length = w.scaled(131072), groups = length / kRatio;
  const double bytes =
      2.0 * kWidth * (2 * tokens * w.heads + kWindow + tokens + groups) + 8.0 * kWidth * (kRatio + tokens);
  return {fmt::format("attend_pooled/tokens{}", count), bytes, 4.0 * tokens * w.heads * kWidth * (kWindow + groups),
          [=](Data& d, Index sets) {
            // The window's pages are a ring.
            const Index pages = length / kPage, ring = (tokens + kWindow) / kPage + 2;
            Array places{Type::i32, {1, pages}};
            for (Index page = 0; page < pages; ++page) places.values[page] = double(page % ring);
            const std::vector<double> table = choose(d.random, pages, pages);
            const Batch batch{d.from({Type::i32, {1, pages}, table}), d.from({Type::i32, {1}, double(length)})};
            const View q = d.normal(Type::bf16, {sets, tokens, w.heads, kWidth}),
                       out = d.output(Type::bf16, q.extents());
            const View keys = d.normal(Type::bf16, {sets, tokens, kWidth});
            const View projected = d.normal(Type::f32, {sets, tokens, 2 * kWidth});
            const View biases = d.normal(Type::f32, {sets, kRatio, kWidth});
            const View window = d.normal(Type::bf16, {sets, ring, kPage, kWidth});
            const View recent = d.normal(Type::f32, {sets, ring, kPage, 2 * kWidth});
            const View pooled = d.normal(Type::bf16, {sets, pages, 1, kWidth});
            const PooledHeads shared{.q = {},
                                     .keys = {},
                                     .gain = d.normal(Type::bf16, {kWidth}, 0.1f, 1),
                                     .rotation = {d.normal(Type::f32, {kRotary / 2}, 0.001f)},
                                     .scale = 1 / std::sqrt(float(kWidth)),
                                     .sinks = d.normal(Type::f32, {w.heads}),
                                     .window = kWindow,
                                     .cache = {},
                                     .window_table = d.from(places),
                                     .pooled = {.gain = d.normal(Type::f32, {kWidth}, 0.1f, 1)}};
            const auto call = [=, &d](Index s) {
              PooledHeads a = shared;
              a.q = q[s], a.keys = keys[s], a.cache = window[s];
              a.pooled = {projected[s], biases[s], shared.pooled.gain, recent[s], pooled[s]};
              attend_pooled(d.ctx, a, batch, out[s]);
            };
            const auto error = [=, &d] {
              const reference::PooledSequence last{.q = d.fetch(q[0][tokens - 1]),
                                                   .keys = {},
                                                   .gain = {},
                                                   .frequencies = d.fetch(shared.rotation.frequencies),
                                                   .sinks = d.fetch(shared.sinks),
                                                   .eps = shared.eps,
                                                   .scale = shared.scale,
                                                   .first_position = length - 1};
              const Array near = d.fetch(window[0]), far = d.fetch(pooled[0]);
              std::vector<std::vector<double>> seen;
              for (Index t = length - kWindow; t < length; ++t) seen.push_back(last.row_of(near, t % (ring * kPage)));
              for (Index t = kRatio - 1; t < length; t += kRatio)
                seen.push_back(last.row_of(far, Index(table[t / kPage])));
              return worst_row_error(d.fetch(out[0][tokens - 1]), last.attend(0, seen)) / 0x1p-7;
            };
            return Work{call, error};
          }};
}

}  // namespace

void add_pooled_cases(std::vector<Case>& cases, const Widths& w) {
  for (const Index tokens : {1, 4096})
    cases.insert(cases.end(), {join_case(tokens, w), add_case(tokens, w), pooled_case(tokens, w)});
}

}  // namespace ferry::bench
