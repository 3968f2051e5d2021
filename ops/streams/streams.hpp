// Hyper-connections: a residual of n streams, which each block reads as one row and writes to all of.
#pragma once

#include <ferry/context.hpp>
#include <ferry/formats.hpp>

#include "offload/launch.hpp"

namespace ferry {

constexpr int kMostStreams = 4;

/// With z = projection * (a token's streams, side by side, over their root mean square):
///
///     pre[i]  = sigmoid(scale[0] * z[i] + base[i]) + eps
///     post[j] = 2 * sigmoid(scale[1] * z[n + j] + base[n + j])
///     C[i, :] = softmax(scale[2] * z[2n + ni + :] + base[2n + ni + :]) + eps
///
/// C's columns are then each divided by their sum plus eps; and `rounds` - 1 times more, its rows and its columns.
struct HyperConnection {
  Weights projection;     ///< [2n + n^2, n * hidden]. With n rows there is only `pre`.
  ConstView base, scale;  ///< f32: one for each of those rows, and for each of the parts.
  float norm_eps, eps;
  Index rounds;
};

/// out[t, :] = sum over i of pre[i] * streams[t, i, :], and mix[t, :] = post, and then C by rows.
///
/// streams  [tokens, n, hidden], contiguous; f32 or bf16. n is at most kMostStreams.
/// mix      [tokens, n + n^2] f32, contiguous. It is left alone if there is only `pre`.
/// out      [tokens, hidden], of the streams' type.
///
/// Arithmetic is fp32. The decoder's arrays are taken as right.
void join_streams(Context& ctx, const ConstView& streams, const HyperConnection& connection, const View& mix,
                  const View& out);

/// streams[t, j, :] = post[j] * y[t, :] + sum over i of C[i, j] * streams[t, i, :]. y is contiguous, and of their type.
void add_to_streams(Context& ctx, const ConstView& y, const ConstView& mix, const View& streams);

/// `projected` is z before its division.
void weigh_streams_omp(const Launch& launch, const ConstView& streams, const ConstView& projected,
                       const HyperConnection& connection, const View& pre, const View& mix);
void add_to_streams_omp(const Launch& launch, const ConstView& y, const ConstView& mix, const View& streams);

}  // namespace ferry
