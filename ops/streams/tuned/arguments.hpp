// What the tuned kernels of hyper-connections are given.
//
// `project` updates a block of columns of all streams, and leaves that block's parts of z and of the squares in the
// token's record. `join` adds up those that `pre` needs, and `weigh` the rest.
#pragma once

#include "offload/alignment.hpp"
#include "offload/numbers.hpp"
#include "ops/streams/kernels.hpp"

namespace ferry::tuned::streams {

/// A wave of `project` has three rows of z and the squares. Two f32 take the place of four bf16.
constexpr int kWaves = 8, kBlock = 64, kWaveRows = 3, kSumFours = 2 * kWaves;
static_assert(kWaves * kWaveRows == kMostStreams * (2 + kMostStreams));

struct Streams {
  /// Of the sums in a record.
  constexpr int place(int token, int four, int block) const {
    return token * record + sums_at + 4 * (four * blocks + block);
  }
  constexpr int parts(int wave_width) const { return (hidden - 1) / (4 * kWaves * wave_width) + 1; }  // of `join`

  const bf16* y;
  bf16 *streams, *out;
  float* mix;
  const float *projection, *base, *scale;
  bf16* records;
  int record, sums_at;  // in the resident step, the streams come first
  int tokens, n, hidden, blocks, rows, rounds;
  int run;  // the tokens of an item of `project`
  float norm_eps, eps;
  bool start, has_mix;
};

inline Decline objection(const StreamsCall& call) {
  if (call.streams.type() != Type::bf16) return "the streams must be bf16";
  if (call.streams.extent(2) % kBlock != 0) return "the hidden size must be a multiple of 64";
  if (call.streams.extent(0) * call.streams.extent(2) >= 1 << 28) return "each stream must have under 2^28 entries";
  if (!rows_aligned(call.y, call.streams, call.out, call.connection ? call.connection->projection : ConstView{}))
    return "the arrays must start on 16-byte boundaries";
  return nullptr;
}

/// It has no records yet.
inline Streams describe(const StreamsCall& call, bool mirrors_streams) {
  const HyperConnection connection = call.connection.value_or(HyperConnection{});
  const auto n = int(call.streams.extent(1)), hidden = int(call.streams.extent(2));
  const int sums_at = mirrors_streams ? n * hidden : 0;
  return {.y = static_cast<const bf16*>(call.y.data()),
          .streams = static_cast<bf16*>(call.streams.data()),
          .out = static_cast<bf16*>(call.out.data()),
          .mix = static_cast<float*>(call.mix.data()),
          .projection = static_cast<const float*>(connection.projection.data()),
          .base = static_cast<const float*>(connection.base.data()),
          .scale = static_cast<const float*>(connection.scale.data()),
          .record = sums_at + 4 * kSumFours * hidden / kBlock,
          .sums_at = sums_at,
          .tokens = int(call.streams.extent(0)),
          .n = n,
          .hidden = hidden,
          .blocks = hidden / kBlock,
          .rows = call.connection ? int(connection.base.size()) : 0,
          .rounds = int(connection.rounds),
          .run = kWaves,
          .norm_eps = connection.norm_eps,
          .eps = connection.eps,
          .start = call.start,
          .has_mix = call.has_mix()};
}

}  // namespace ferry::tuned::streams
