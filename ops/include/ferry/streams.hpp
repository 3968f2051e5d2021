// Hyper-connections, as in DeepSeek-V4: a residual of n streams, which each block reads as one row and writes to all
// of.
#pragma once

#include <ferry/context.hpp>

namespace ferry {

/// With z = projection * (a token's streams, side by side) / sqrt(their mean square + norm_eps):
///
///     pre[i]  = sigmoid(scale[0] * z[i] + base[i]) + eps
///     post[j] = 2 * sigmoid(scale[1] * z[n + j] + base[n + j])
///     C[i, :] = softmax(scale[2] * z[2n + ni + :] + base[2n + ni + :]) + eps
///
/// C's columns are then each divided by their sum plus eps; and `rounds` - 1 times more, its rows and its columns.
struct HyperConnection {
  ConstView projection;  ///< [2n + n^2, n * hidden] f32, contiguous. With n rows there is only `pre`.
  ConstView base;        ///< f32: one for each of those rows.
  ConstView scale;       ///< [3] f32; or [1], if there is only `pre`.
  float norm_eps = 1e-6f, eps = 1e-6f;
  Index rounds = 20;
};

/// Makes a block's input: out[t, :] = sum over i of pre[i] * streams[t, i, :].
///
/// streams  [tokens, n, hidden], contiguous; f32 or bf16. n is from 1 to 4.
/// mix      [tokens, n + n^2] f32, contiguous. It gets post, and then C by rows. With only `pre`, it is not used.
/// out      [tokens, hidden], contiguous, of the streams' type.
///
/// Arithmetic is fp32. z has the bound of `linear`, and out that of `weighted_sum` for the weights that follow from it.
/// Squares that overflow give NaN. Needs the workspace of `linear`, and 2 * (hidden + 128) bytes a token.
///
/// The tuned kernel takes bf16 streams on a 16-byte boundary, whose hidden size is a multiple of 64.
FERRY_API void join_streams(Context& ctx, ConstView streams, const HyperConnection& connection, View mix, View out);

/// Adds a block's output: streams[t, j, :] = post[j] * y[t, :] + sum over i of C[i, j] * streams[t, i, :].
///
/// y  [tokens, hidden], contiguous, of the streams' type. The others are as for `join_streams`, and so is the tuned
///    kernel.
///
/// It has the bound of `weighted_sum` for n + 1 terms. Needs no workspace.
FERRY_API void add_to_streams(Context& ctx, ConstView y, ConstView mix, View streams);

}  // namespace ferry
