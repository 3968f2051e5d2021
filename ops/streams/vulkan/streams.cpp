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
  StreamArguments a{.tokens = tokens, .hidden = int(hidden), .parts = 1};
  const int input = !call.y ? kNoInput : call.start ? kStarts : call.terms && !call.has_addend ? kMixesTerms : kMixesIn;
  const Index terms = call.terms ? call.terms.extent(1) : 0;
  const auto take_input = [&] {
    a.streams = call.y ? rows_out(pass, streams) : rows_in(pass, streams), a.row = rows_in(pass, call.y);
    a.mix = input >= kMixesIn ? pass.in(call.mix) : 0;
    if (terms > 0)
      a.terms = rows_in(pass, call.terms.reshape({tokens * terms, hidden})), a.factors = pass.in(call.factors);
    return std::vector{int(n), known_type({a.streams, a.row, a.terms}), input, int(terms)};
  };
  // Its workgroups each read all of their columns' weights, which pays only for a few tokens.
  const bool at_once =
      call.connection && tokens <= kMostFusedTokens && hidden % 8 == 0 && rows_aligned(call.connection->projection);
  if (call.y && !at_once) {
    const std::vector constants = take_input();
    pass.run(shaders::add_to_streams, {tokens * ceil_div(hidden, 8 * 64), 64, constants}, a);
  }
  if (!call.connection) return nullptr;

  const HyperConnection& c = *call.connection;
  a.logits = int(c.base.size()), a.rounds = int(c.rounds), a.norm_eps = c.norm_eps, a.eps = c.eps;
  if (at_once) a.parts = int(ceil_div(hidden, kProjectedColumns));
  const View projected = pass.carver.take(Type::f32, {tokens * a.parts, a.logits});
  if (at_once) {
    const std::vector constants = take_input();
    a.projection = pass.in(c.projection), a.projected = pass.out(projected);
    pass.run(shaders::project_streams, {tokens * a.parts, int(round_up(8 * a.logits, 64)), constants}, a);
  } else {
    const Matrix weights = matrix_of(as_batch(c.projection).transpose(1, 2));
    multiply(pass, {pass, streams.type(), tokens, {}, weights},
             {streams.reshape({1, tokens, n * hidden}), weights, as_batch(projected)});
  }
  a.streams = rows_in(pass, streams), a.row = rows_out(pass, call.out), a.mix = call.has_mix() ? pass.out(call.mix) : 0;
  a.projected = pass.in(projected), a.base = pass.in(c.base), a.scale = pass.in(c.scale);
  pass.run(shaders::join_streams, {tokens, threads_for_row(pass, hidden, 8), {int(n), known_type({a.streams, a.row})}},
           a);
  if (call.has_mix()) pass.out(call.mix), pass.run(shaders::balance_mix, {ceil_div(tokens, 16), 64, {int(n)}}, a);
  return nullptr;
}

}  // namespace ferry::vulkan
