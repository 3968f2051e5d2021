#include "offload/vulkan/shaders.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/linear/kernels.hpp"
#include "ops/linear/vulkan/product.hpp"
#include "ops/streams/kernels.hpp"
#include "ops/streams/vulkan/arguments.h"

namespace ferry::vulkan {

Decline mix_streams(Pass& pass, const StreamsCall& call) {
  const Index tokens = call.streams.extent(0), n = call.streams.extent(1), hidden = call.streams.extent(2);
  if (!are_short({tokens, n * hidden})) return kTooLong;
  const View streams = call.streams.reshape({tokens * n, hidden});
  StreamArguments a{.tokens = tokens, .count = int(n), .hidden = int(hidden), .starts = call.start};
  if (call.y) {
    a.streams = rows_out(pass, streams), a.row = rows_in(pass, call.y), a.mix = pass.in(call.mix);
    pass.run(shaders::add_to_streams, Pass::each(tokens * ceil_div(hidden, 8)), a);
  }
  if (!call.connection) return nullptr;
  const HyperConnection& c = *call.connection;
  const View projected = pass.carver.take(Type::f32, {tokens, c.base.size()});
  multiply(pass, {pass, streams.type(), tokens, {}, 1},
           {streams.reshape({1, tokens, n * hidden}), matrix_of(as_batch(c.projection).transpose(1, 2)),
            as_batch(projected)});
  a.streams = rows_in(pass, streams), a.row = rows_out(pass, call.out), a.mix = call.has_mix() ? pass.out(call.mix) : 0;
  a.projected = pass.in(projected), a.base = pass.in(c.base), a.scale = pass.in(c.scale);
  a.logits = int(c.base.size()), a.rounds = int(c.rounds), a.norm_eps = c.norm_eps, a.eps = c.eps;
  pass.run(shaders::join_streams, {tokens, threads_for_row(pass, hidden, 8)}, a);
  return nullptr;
}

}  // namespace ferry::vulkan
