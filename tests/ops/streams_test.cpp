#include <ferry/streams.hpp>

#include <cmath>

#include "support/device.hpp"

namespace ferry::test {
namespace {

struct ExactConnection {
  // pre, post and C.
  std::vector<double> weights(const Array& streams, Index token) const {
    const Index n = streams.shape[1], width = projection.columns();
    const double* x = &streams.values[token * width];
    double squares = 0;
    for (Index c = 0; c < width; ++c) squares += x[c] * x[c];
    std::vector<double> w;
    for (Index r = 0; r < projection.rows(); ++r) {
      double z = 0;
      for (Index c = 0; c < width; ++c) z += projection.at(r, c) * x[c];
      const double logit =
          scale.values[std::min<Index>(r / n, 2)] * z / std::sqrt(squares / double(width) + norm_eps) + base.values[r];
      w.push_back(r < n ? 1 / (1 + std::exp(-logit)) + eps : r < 2 * n ? 2 / (1 + std::exp(-logit)) : std::exp(logit));
    }
    const auto divide = [&](Index line_step, Index step, double below, double after) {
      for (Index line = 0; line < n && std::ssize(w) > n; ++line) {
        double sum = 0, *first = &w[2 * n + line * line_step];
        for (Index i = 0; i < n; ++i) sum += first[i * step];
        for (Index i = 0; i < n; ++i) first[i * step] = first[i * step] / (sum + below) + after;
      }
    };
    divide(n, 1, 0, eps), divide(1, n, eps, 0);
    for (Index round = 1; round < rounds; ++round) divide(n, 1, eps, 0), divide(1, n, eps, 0);
    return w;
  }

  Array projection, base, scale;
  double norm_eps = 0.25, eps = 0x1p-7;  // large enough to be seen
  Index rounds = 3;
};

void add_term(reference::Bounded& sums, Index i, double term, double error) {
  sums.values[i] += term, sums.bounds[i] += error;
}

}  // namespace

TEST_CASE("hyper-connections join and add as in fp64", "[streams]") {
  // More tokens than a workgroup takes at once; more blocks than a wave adds up at once; only `pre`; no whole block.
  const auto [type, tokens, n, hidden, has_mix] = GENERATE(
      table<Type, Index, Index, Index, bool>({{Type::bf16, to_fill_a_gpu(1100, 11), 4, to_fill_a_gpu(2048, 128), true},
                                              {Type::bf16, 1, 3, 4160, true},
                                              {Type::bf16, 2, 4, 64, false},
                                              {Type::bf16, 2, 1, 64, true},
                                              {Type::f32, 3, 2, 37, true}}));
  CAPTURE(type, tokens, n, hidden);
  Context ctx = context();
  const Index rows = has_mix ? n * (2 + n) : n;
  const ExactConnection exact{normal(Type::f32, {rows, n * hidden}, Seed{1}, 1 / std::sqrt(double(n * hidden))),
                              normal(Type::f32, {rows}, Seed{2}),
                              has_mix ? list({0.5, 1, 1.5}, Type::f32) : list({0.5}, Type::f32)};
  const Array before = normal(type, {tokens, n, hidden}, Seed{3}), y = normal(type, {tokens, hidden}, Seed{4});
  const OnDevice projection{ctx, exact.projection}, base{ctx, exact.base}, scale{ctx, exact.scale};
  const HyperConnection connection{projection, base, scale, float(exact.norm_eps), float(exact.eps), exact.rounds};
  constexpr double kWeightError = 2e-5;
  reference::Bounded joined{tokens * hidden}, mixes;
  for (Index t = 0; t < tokens; ++t) {
    const std::vector<double> w = exact.weights(before, t);
    for (Index i = 0; i < n * hidden; ++i) {
      const double x = before.values[t * n * hidden + i];
      add_term(joined, t * hidden + i % hidden, w[i / hidden] * x, kWeightError * std::abs(x));
    }
    mixes.values.insert(mixes.values.end(), w.begin() + n, w.end());
  }
  mixes.bounds.assign(mixes.values.size(), kWeightError);

  for (const Kernels kernels : kernel_choices(ctx)) {
    if (kernels == Kernels::tuned && type == Type::f32) continue;
    CAPTURE(int(kernels));
    ctx.set_kernels(kernels);
    const OnDevice streams{ctx, before}, out{ctx, nans(type, {tokens, hidden})};
    const OnDevice mix{ctx, nans(Type::f32, {tokens, n * (1 + n)})};
    join_streams(ctx, streams, connection, has_mix ? View{mix} : View{}, out);
    CHECK(worst_ratio(out.download(), joined) <= 1);
    if (!has_mix) continue;
    const Array found = mix.download();
    CHECK(worst_ratio(found, mixes) <= 1);

    add_to_streams(ctx, OnDevice{ctx, y}, mix, streams);
    reference::Bounded added{before.size()};
    for (Index at = 0; at < before.size(); ++at)
      for (Index i = 0, t = at / hidden / n, j = at / hidden % n, c = at % hidden; i <= n; ++i) {
        const double term = found.at(t, i * n + j) * (i == 0 ? y.at(t, c) : before.at(t * n + i - 1, c));
        add_term(added, at, term, double(n + 2) * 0x1p-24 * std::abs(term));
      }
    CHECK(worst_ratio(streams.download(), added) <= 1);
  }
}

TEST_CASE("hyper-connections refuse arrays that do not fit", "[streams]") {
  Context ctx = context();
  const auto array = [&](Shape shape) { return OnDevice{ctx, Array{Type::f32, shape, 1}}; };
  const OnDevice streams = array({1, 2, 4}), mix = array({1, 6}), out = array({1, 4}), projection = array({8, 8});
  const OnDevice base = array({8}), scale = array({3});
  CHECK_THROWS_WITH(join_streams(ctx, array({1, 5, 4}), {projection, base, scale}, mix, out),
                    Says("there are 5 streams"));
  CHECK_THROWS_WITH(join_streams(ctx, streams, {array({7, 8}), base, scale}, mix, out),
                    Says("7 rows; expected 2 or 8"));
  CHECK_THROWS_WITH(join_streams(ctx, streams, {projection, base, scale}, {}, out), Says("mix"));
  CHECK_THROWS_WITH(join_streams(ctx, streams, {projection, base, scale, 1, 1, 0}, mix, out), Says("rounds is 0"));
  CHECK_THROWS_WITH(add_to_streams(ctx, streams[0].slice(0, 0, 1), mix, streams), Says("overlaps"));
}

}  // namespace ferry::test
