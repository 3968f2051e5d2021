#include <ferry/streams.hpp>

#include <cmath>

#include "support/device.hpp"
#include "tests/reference/streams.hpp"

namespace ferry::test {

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
  const reference::ExactConnection exact{
      normal(Type::f32, {rows, n * hidden}, Seed{1}, 1 / std::sqrt(double(n * hidden))),
      normal(Type::f32, {rows}, Seed{2}), has_mix ? list({0.5, 1, 1.5}, Type::f32) : list({0.5}, Type::f32)};
  const Array before = normal(type, {tokens, n, hidden}, Seed{3}), y = normal(type, {tokens, hidden}, Seed{4});
  const OnDevice projection{ctx, exact.projection}, base{ctx, exact.base}, scale{ctx, exact.scale};
  const HyperConnection connection{projection, base, scale, float(exact.norm_eps), float(exact.eps), exact.rounds};
  const reference::Bounded joined = exact.joined(before), mixes = exact.mixes(before);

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
    CHECK(worst_ratio(streams.download(), reference::add_to_streams(y, found, before)) <= 1);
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
