// The operators that a decoder's step is made of, with `add_rms_norm` of <ferry/norm.hpp>. Each checks all of its
// arguments before it writes anything. Where one is several launches, each chooses its own kernel and is listed under
// its own name by `kernels_run`.
#pragma once

#include <ferry/cache.hpp>
#include <ferry/moe.hpp>
#include <ferry/rope.hpp>
#include <ferry/sampling.hpp>

namespace ferry {

/// `weighted_sum`, and then `add_rms_norm` of that sum:
///
///     residual[t, :] += addend[t, :] + sum over j of weights[t, j] * y[t, j, :]
///     out[t, :]       = gain * residual[t, :] / sqrt(mean(residual[t, :]^2) + eps)
///
/// y, weights  as for `weighted_sum`.
/// addend      [tokens, hidden] with any row stride, of y's type; optional. `out` may be `addend`.
/// The others are as for `add_rms_norm`, with y's type as that of x.
///
/// The sum keeps the bound of `weighted_sum`, and may be rounded to y's type before it is added. Needs no workspace.
FERRY_API void sum_rms_norm(Context& ctx, ConstView y, ConstView weights, ConstView addend, View residual,
                            ConstView gain, float eps, View out);

/// `add_rms_norm`, and then `rms_norm` of `out` as stored, with `second_gain` and the same eps, into `second_out`.
/// That is a model's last norm, and the one that its multi-token-prediction (MTP) layer applies to the result.
///
/// `second_out` has any row stride, and overlaps nothing else. Needs no workspace.
FERRY_API void add_rms_norm_twice(Context& ctx, ConstView x, View residual, ConstView gain, ConstView second_gain,
                                  float eps, View out, View second_out);

/// A layer of experts, up to their sum: `linear` with the router into f32, `route`, and `experts`.
///
/// router        [routed experts, hidden].
/// stack         the routed experts, and then `routing.shared` more.
/// ids, weights  are written as by `route`, and `out` as by `experts`.
///
/// Needs the largest workspace of those, and 4 * (routed experts + 8) bytes a token.
FERRY_API void moe(Context& ctx, ConstView x, const Weights& router, const Routing& routing, const Experts& stack,
                   View ids, View weights, View out);

struct Mlp {
  Weights gate;  ///< [inner, hidden]
  Weights up;    ///< [inner, hidden]
  Weights down;  ///< [rows, inner]
};

/// out[t, :] = down * swiglu(gate * x[t, :], up * x[t, :]).
///
/// x    [tokens, hidden] with any row stride; f32 or bf16.
/// out  [tokens, rows] with any row stride; f32 or bf16. It may be `x`.
///
/// The errors, and what the tuned kernel takes, are those of `experts`. Needs at most 12 * (inner + 8) bytes of
/// workspace a token, beyond that of `linear`.
FERRY_API void mlp(Context& ctx, ConstView x, const Mlp& weights, View out);

/// Starts the MTP layer's residual stream: residual = `linear` of `joined`, and out = its `rms_norm`.
///
/// joined      [tokens, 2 * hidden]: in each row the normed embedding, and then the normed hidden state.
/// projection  [hidden, 2 * hidden].
///
/// All arrays but the projection have one type, f32 or bf16. Needs the workspace of `linear`.
FERRY_API void eh_proj(Context& ctx, ConstView joined, const Weights& projection, ConstView gain, float eps,
                       View residual, View out);

/// Where the embeddings of drawn ids go.
struct Embedding {
  ConstView table;  ///< As for `embed`, and so is `out`.
  View out;
  ConstView gain = {};  ///< If `normed` is given, it gets the `rms_norm` of `out`, for the MTP layer.
  float eps = 1e-6f;
  View normed = {};
};

/// From the last hidden states to the next step's input, with no host between: `linear` with the head into `logits`,
/// `sample` into `ids`, and their embeddings if `next` is given.
///
/// logits  [tokens, vocabulary] f32 with any row stride.
///
/// Needs the larger workspace of `linear` and `sample`.
FERRY_API void head_sample(Context& ctx, ConstView x, const Weights& head, const Sampling& sampling, ConstView counters,
                           View logits, View ids, const std::optional<Embedding>& next = std::nullopt);

/// A layer's attention, as its projections leave it. All but `cache` have q's type, f32 or bf16.
struct Attention {
  /// [tokens, heads, width], contiguous. The first `rank` entries of each head are given, and the rest are written.
  View q;
  /// [tokens, heads, width - rank] with any token and head strides: the rest, before RoPE. It must not overlap q.
  ConstView q_rotary;
  /// [tokens, width] with any row stride: the latent before its norm, and the rotary key before RoPE.
  ConstView keys;
  ConstView gain;  ///< [rank], of the latent's RMS norm.
  float eps = 1e-6f;
  Rope rotation;    ///< Of (width - rank) / 2 frequencies.
  float scale = 1;  ///< As for `mla_dense`.
  View cache;       ///< As for `mla_dense`.
};

/// A layer's lightning indexer, as its projections leave it. All but `weights` and `cache` have the attention's type.
struct Indexer {
  ConstView q;           ///< [tokens, heads, width] with any token and head strides, before RoPE.
  ConstView weights;     ///< [tokens, heads] f32, contiguous.
  ConstView keys;        ///< [tokens, width] with any row stride, before their norm and RoPE.
  ConstView gain, bias;  ///< [width], of the keys' layer norm.
  float eps = 1e-6f;
  /// The first entries of queries and keys turn, by the attention's frequencies and magnitude.
  Pairing pairing = Pairing::interleaved;
  /// Whether both are then multiplied by the orthogonal Hadamard matrix. That spreads large entries before a packed
  /// cache rounds them, and changes no exact score. It needs a width of 128, and must stay the same for one cache.
  bool hadamard = false;
  float scale = 1;  ///< As for `index_scores`.
  View cache;       ///< As for `index_scores`, with as many pages as the attention's, of the same size.
};

/// Adds the tokens' keys to the caches, chooses the keys that each token attends to, and attends:
///
///     indexer  selection
///     absent   absent     `mla_dense`
///     given    absent     the same; the indexer's keys are only stored, and its q and weights may be absent
///     given    given      `index_scores`, `top_k` and `find_slots` write `selection`, and `mla_sparse` reads it
///     absent   given      `mla_sparse` reads what an earlier layer wrote
///
/// batch      already counts these tokens. A token that sees n keys has the position n - 1, and its key goes there.
/// selection  [tokens, k] i32, contiguous: slots, and then -1.
/// out, lse   as for `mla_dense`.
///
/// Keys and queries are rounded once, after their norm and rotations, and otherwise keep the bounds of `rms_norm`,
/// `layer_norm` and `rope`. That step is listed as "write_rows", and the later ones
/// keep their own bounds. Beyond the largest workspace of a step, it needs room for the indexer's q and for its
/// scores. Tokens take turns so that those stay within 128 MiB, or one token's if that is more.
FERRY_API void attend(Context& ctx, const Attention& attention, const std::optional<Indexer>& indexer,
                      const Batch& batch, View selection, View out, View lse = {});

}  // namespace ferry
