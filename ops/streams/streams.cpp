#include "ops/streams/streams.hpp"

#include <ferry/linear.hpp>
#include <ferry/moe.hpp>

#include "offload/call.hpp"

namespace ferry {

void join_streams(Context& ctx, const ConstView& streams, const HyperConnection& connection, const View& mix,
                  const View& out) {
  const Index tokens = streams.extent(0), n = streams.extent(1), rows = connection.base.size();
  Call{ctx, "join_streams"}.compose([&](Carver& carver) {
    const Index stride = round_up(rows, 8);
    const View projected{carver.take<float>(tokens * stride), Type::f32, {tokens, rows}, {stride, 1}};
    const View pre{carver.take<float>(tokens * n), {tokens, n}};
    linear(ctx, streams.reshape({tokens, n * streams.extent(2)}), connection.projection, projected);
    Call{ctx, "weigh_streams"}.run_portable([&](const Launch& launch) {
      weigh_streams_omp(alone_if_short(launch, streams.size()), streams, projected, connection, pre, mix);
    });
    weighted_sum(ctx, streams, pre, {}, out);
  });
}

void add_to_streams(Context& ctx, const ConstView& y, const ConstView& mix, const View& streams) {
  Call{ctx, "add_to_streams"}.run_portable(
      [&](const Launch& launch) { add_to_streams_omp(alone_if_short(launch, 4 * streams.size()), y, mix, streams); });
}

}  // namespace ferry
