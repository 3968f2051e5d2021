#include <ferry/streams.hpp>

#include <ferry/arithmetic.hpp>
#include <ferry/linear.hpp>
#include <ferry/moe.hpp>

#include "offload/call.hpp"
#include "ops/streams/kernels.hpp"

namespace ferry {
namespace {

Index check_streams(Call& call, const ConstView& streams) {
  call.dense("streams", streams, {Type::f32, Type::bf16}, {kAny, kAny, kAny});
  const Index n = streams.extent(1);
  call.require(n >= 1 && n <= kMostStreams, "there are {} streams; expected 1 to {}", n, kMostStreams);
  return n;
}

void join_portably(Context& ctx, Carver& carver, const StreamsCall& c) {
  const Index tokens = c.streams.extent(0), n = c.streams.extent(1), rows = c.connection->base.size();
  const View projected = carver.take(Type::f32, {tokens, round_up(rows, 8)}).slice(1, 0, rows);
  const View pre = carver.take(Type::f32, {tokens, n});
  linear(ctx, c.streams.reshape({tokens, n * c.streams.extent(2)}), {c.connection->projection}, projected);
  Call{ctx, "weigh_streams"}.run_portable([&](const Launch& launch) {
    weigh_streams_omp(alone_if_short(launch, c.streams.size()), c.streams, projected, *c.connection, pre, c.mix);
  });
  weighted_sum(ctx, c.streams, pre, {}, c.out);
}

void run_checked(Context& ctx, Call& call, const StreamsCall& c) {
  if (c.streams.size() == 0 || call.run_tuned(c)) return;
  call.compose([&](Carver& carver) {
    if (c.start) {
      copy(ctx, {c.y.data(), c.y.type(), c.streams.extents(), {c.streams.extent(2), 0, 1}}, c.streams);
    } else if (c.y) {
      Call{ctx, "add_to_streams"}.run_portable([&](const Launch& launch) {
        add_to_streams_omp(alone_if_short(launch, 4 * c.streams.size()), c.y, c.mix, c.streams);
      });
    }
    if (c.connection) join_portably(ctx, carver, c);
  });
}

}  // namespace

void run_streams(Context& ctx, const StreamsCall& arguments) {
  Call call{ctx, arguments.connection ? "join_streams" : "add_to_streams"};
  run_checked(ctx, call, arguments);
}

void join_streams(Context& ctx, ConstView streams, const HyperConnection& connection, View mix, View out) {
  Call call{ctx, "join_streams"};
  const Index n = check_streams(call, streams), tokens = streams.extent(0), hidden = streams.extent(2);
  call.require(hidden > 0, "the streams have no entries");
  call.dense("projection", connection.projection, {Type::f32}, {kAny, n * hidden});
  const Index rows = connection.projection.extent(0);
  call.require(rows == n || rows == n * (2 + n), "projection has {} rows; expected {} or {}", rows, n, n * (2 + n));
  call.rows("base", connection.base, {Type::f32}, {rows});
  call.rows("scale", connection.scale, {Type::f32}, {rows > n ? 3 : 1});
  call.positive("norm_eps", connection.norm_eps), call.positive("eps", connection.eps);
  call.require(connection.rounds >= 1 && connection.rounds <= 1000, "rounds is {}; expected 1 to 1000",
               connection.rounds);
  if (rows > n) call.output_dense("mix", mix, {Type::f32}, {tokens, n * (1 + n)});
  call.output_dense("out", out, {streams.type()}, {tokens, hidden});
  const View unwritten{const_cast<void*>(streams.data()), streams.type(), streams.extents()};
  run_checked(ctx, call, {{}, false, unwritten, mix, connection, out});
}

void add_to_streams(Context& ctx, ConstView y, ConstView mix, View streams) {
  Call call{ctx, "add_to_streams"};
  const Index n = check_streams(call, streams), tokens = streams.extent(0);
  call.writes("streams");
  call.dense("y", y, {streams.type()}, {tokens, streams.extent(2)});
  call.dense("mix", mix, {Type::f32}, {tokens, n * (1 + n)});
  run_checked(ctx, call, {y, false, streams, {const_cast<void*>(mix.data()), Type::f32, mix.extents()}});
}

}  // namespace ferry
