#pragma once

#include <ferry/context.hpp>
#include <ferry/formats.hpp>

namespace ferry {

/// How the router turns a token's logits into scores p.
enum class Scoring {
  sigmoid,        ///< Of each logit. A group's merit is the sum of its two largest keys (GLM, DeepSeek-V3).
  softmax,        ///< Over all experts. A group's merit is its largest key (DeepSeek-V2).
  sqrt_softplus,  ///< sqrt(ln(1 + exp(logit))) (DeepSeek-V4). Groups are as under `sigmoid`.
};

struct Routing {
  Scoring scoring = Scoring::sigmoid;
  ConstView bias = {};    ///< [experts] f32, optional. Added to p for the choice alone.
  Index groups = 1;       ///< Equal runs of experts; at most 64.
  Index kept_groups = 1;  ///< Experts are chosen within this many groups of the highest merit.
  bool normalize = true;  ///< Whether a token's chosen scores are divided by their sum.
  float scale = 1;
  Index shared = 0;  ///< Experts that follow the routed ones in the stack, and that every token takes.
};

/// Chooses for each token the k experts with the largest key p + bias, best first, and weighs them:
///
///     weights[t, j] = scale * p[ids[t, j]] / (normalize ? sum over j of p[ids[t, j]] + 1e-20 : 1)
///
/// logits   [tokens, experts] with any row stride; f32 or bf16. Trained routers need f32.
/// ids      [tokens, k + shared] i32, contiguous. k is at most the number of experts in the kept groups.
/// weights  [tokens, k + shared] f32, contiguous. The shared experts come last, in order, with the weight 1.
///
/// Ties go to the lower expert or group, and NaN counts as -infinity, so a token's ids are always distinct and valid.
/// Arithmetic is fp32. Barring underflow, the relative error of p is at most e = (experts + 2 * the spread of the
/// token's logits + 16) * 2^-24 under softmax, and otherwise 8 * 2^-24; that of a weight is at most
/// 2e + (k + 2) * 2^-24. Needs no workspace. The tuned kernel takes up to 512 experts, and 32 ids a token.
FERRY_API void route(Context& ctx, ConstView logits, const Routing& routing, View ids, View weights);

/// The stacked matrices of a layer's experts: each wide, FP8 or MXFP4. A fused gate and up is two slices.
struct Experts {
  Weights gate;  ///< [experts, inner, hidden]
  Weights up;    ///< [experts, inner, hidden]
  Weights down;  ///< [experts, hidden, inner]
};

/// Applies to each token each of its experts. With e = ids[t, j]:
///
///     out[t, j, :] = down[e] * swiglu(gate[e] * x[t, :], up[e] * x[t, :])
///
/// x    [tokens, hidden] with any row stride; f32 or bf16.
/// ids  [tokens, k] i32, contiguous, fewer than 2^31 in all. An id outside the stack gives a row of zeros.
/// out  [tokens, k, hidden], contiguous; f32 or bf16. It must not overlap an input.
///
/// Each product keeps the bound of `linear`. The gate and up sums stay in fp32, and the result of `swiglu` is rounded
/// to x's type. On random data that gives a row a relative error, in the 2-norm, under 2^-18 in f32 and 2^-7 in bf16.
/// Needs at most 12 * (inner + 1) bytes of workspace for each id, and 1 KiB.
///
/// The tuned kernel takes what that of `linear` does, with gate and up in one format, and under 4096 experts. It may
/// round the input of both products to FP8, which brings that error to under 2^-3. It needs at most 4 * (inner + 3)
/// bytes of workspace for each id, 2 * (hidden + 2) for each token, 1 KiB for each expert, and 17 MiB.
FERRY_API void experts(Context& ctx, ConstView x, ConstView ids, const Experts& weights, View out);

/// out[t, :] = addend[t, :] + sum over j of weights[t, j] * y[t, j, :], summed in the order of j.
///
/// y        [tokens, k, hidden], contiguous; f32 or bf16.
/// weights  [tokens, k] f32, contiguous.
/// addend   [tokens, hidden] with any row stride, of out's type; optional. Usually the shared expert's output.
/// out      [tokens, hidden] with any row stride; f32 or bf16. It may be `addend`.
///
/// Arithmetic is fp32. The error is at most (k + 2) * 2^-24 times the sum of the terms' magnitudes, before any
/// rounding to bf16. Needs no workspace. The tuned kernel takes all arguments.
FERRY_API void weighted_sum(Context& ctx, ConstView y, ConstView weights, ConstView addend, View out);

}  // namespace ferry
