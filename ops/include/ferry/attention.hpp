#pragma once

#include <ferry/cache.hpp>
#include <ferry/context.hpp>

namespace ferry {

enum class Mask {
  none,
  causal,  ///< The queries are a sequence's last positions: query t sees the keys up to t + keys - queries.
};

/// Ordinary attention. With fewer heads in k and v than in q it is grouped: head h uses g = h / (heads / key heads).
///
///     out[b, t, h, :] = sum over s of softmax(scale * dot(q[b, t, h, :], k[b, s, g, :])) * v[b, s, g, :]
///
/// q    [batch, queries, heads, width]; f64, f32 or bf16.
/// k    [batch, keys, key heads, width], of q's type. The key heads divide the heads.
/// v    [batch, keys, key heads, value width], of q's type.
/// out  [batch, queries, heads, value width], of q's type. It must not overlap an input.
///
/// The first three strides of each are free, so [batch, heads, tokens, width] arrays serve by `transpose(1, 2)`. A
/// query that sees no key gets zeros. Arithmetic is fp64 for f64 (u = 2^-53), and otherwise fp32 (u = 2^-24). With
/// d = (width + 8) * 2u * the largest |scale| * dot(|q|, |k|), the error is at most 4d + (keys + 32) * 2u times the
/// same weighted mean of |v|, before any rounding to bf16. Needs at most 9 MiB of workspace.
///
/// On Vulkan, here and in MLA, bf16 may be scaled into f16's range. That also moves each entry of a query, key or value
/// by up to 2^-28 of its largest, or of 2^-60; and each term of the sum by up to 2^-28 of the largest term of the row.
/// An entry from 2^100 up counts as infinite, and one that is not finite makes NaN of every row that sees it.
FERRY_API void multi_head_attention(Context& ctx, ConstView q, ConstView k, ConstView v, double scale, Mask mask,
                                    View out);

/// Multi-head latent attention in its absorbed form, causal, for prefill and decode alike. All heads share one key
/// for each position, and its first `rank` entries are also the value. Over the keys s that token t sees:
///
///     a[s]         = scale * dot(q[t, h, :], key[s, :])
///     lse[t, h]    = ln(sum over s of exp(a[s]))
///     out[t, h, :] = sum over s of exp(a[s] - lse[t, h]) * key[s, 0:rank]
///
/// q      [tokens, heads, width], contiguous; f32 or bf16. In GLM and DeepSeek, width is 576 and rank 512.
/// cache  [pages, page size, width] of q's type, or packed; already holding this call's keys. See <ferry/cache.hpp>.
///        With a packed one, rank is 512, and q and out start on 16-byte boundaries.
/// scale  finite. It is the model's, that of the unabsorbed heads, and not width^-1/2.
/// out    [tokens, heads, rank], contiguous, of q's type; 1 <= rank <= width. It must not overlap an input.
/// lse    [tokens, heads] f32, contiguous; optional.
///
/// A token that sees no key gets zeros, and -infinity as lse.
///
/// Arithmetic is fp32; with bf16, the softmax's terms and the results over parts of the keys may be rounded to bf16.
/// With d = (width + 8) * 2^-23 * the largest |scale| * dot(|q|, |key|) and e = 4d + (keys + 32) * 2^-23, the error of
/// lse is at most e. That of out is at most e (in bf16, e + 2^-7) times the same weighted mean of |key[s, 0:rank]|,
/// before any rounding to bf16. Needs up to 32 MiB of workspace for a rank of 512.
///
/// The tuned kernel takes bf16 q with width 576 and rank 512, and q, cache and out on 16-byte boundaries. It widens
/// packed keys to bf16: exactly under a scale that is a power of two, and otherwise to within 2^-7 of each entry.
FERRY_API void mla_dense(Context& ctx, ConstView q, ConstView cache, const Batch& batch, float scale, View out,
                         View lse = {});

/// As `mla_dense`, but token t sees the keys in the slots slots[t, :] and no others.
///
/// slots  [tokens, k] i32 with any row stride, in any order; k < 2^31. A slot outside the cache, such as -1, stands
///        for no key. `find_slots` makes them from the positions that `top_k` selects.
FERRY_API void mla_sparse(Context& ctx, ConstView q, ConstView cache, ConstView slots, float scale, View out,
                          View lse = {});

/// Merges results of attention over disjoint sets of keys, such as those of several devices:
///
///     lse[t, h]    = ln(sum over i of exp(part_lse[i, t, h]))
///     out[t, h, :] = sum over i of exp(part_lse[i, t, h] - lse[t, h]) * parts[i, t, h, :]
///
/// parts     [count, tokens, heads, rank], contiguous; f32 or bf16.
/// part_lse  [count, tokens, heads] f32, contiguous. An infinity of either sign stands for no keys, whatever the part
///           holds. With no keys in any part, out is zeros and lse is -infinity.
/// out       [tokens, heads, rank], contiguous; f32 or bf16. It must not overlap an input.
/// lse       [tokens, heads] f32, contiguous; optional.
///
/// With e = (count + 32 + 2 * the largest finite |part_lse|) * 2^-22, the error of lse is at most e, and that of out e
/// times the same weighted mean of |parts|, before any rounding to bf16. Needs no workspace. The tuned kernel takes
/// bf16 on 16-byte boundaries, with a rank in 8s.
FERRY_API void merge_attention(Context& ctx, ConstView parts, ConstView part_lse, View out, View lse = {});

}  // namespace ferry
