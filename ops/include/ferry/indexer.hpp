#pragma once

#include <ferry/cache.hpp>
#include <ferry/context.hpp>

namespace ferry {

/// The lightning indexer's score of each position s that token t sees:
///
///     scores[t, s] = scale * sum over h of weights[t, h] * max(0, dot(q[t, h, :], key[s, :]))
///
/// q        [tokens, heads, width] with any token stride; f32 or bf16.
/// weights  [tokens, heads] f32, contiguous.
/// cache    [pages, page size, width] of q's type, or packed; already holding this call's keys. See <ferry/cache.hpp>.
///          With a packed one, the rows of q start on 16-byte boundaries. q is never rounded.
/// scores   [tokens, columns] f32 with any row stride. Positions from `columns` on are not scored, and entries past
///          those that a token sees are left as they are. A position whose page is outside the cache gets -infinity.
///
/// Arithmetic is fp32. The error is at most
/// (width + heads + 8) * 2^-23 * |scale| * sum over h of |weights[t, h]| * dot(|q[t, h, :]|, |key[s, :]|).
/// Needs no workspace.
///
/// The tuned kernel takes up to 128 heads of width 128 in bf16, q and the cache on 16-byte boundaries, and pages of a
/// multiple of 16 rows. Up to 256 heads of a sequence's tokens share a pass over its keys; 192 with 64 KiB of LDS.
/// On Vulkan, bf16 queries and their keys may be scaled into f16's range, as in `multi_head_attention`.
FERRY_API void index_scores(Context& ctx, ConstView q, ConstView weights, ConstView cache, const Batch& batch,
                            float scale, View scores);

/// Writes the positions of each row's k largest scores, in rising order of position. A row with fewer than k scores
/// gives them all, and then -1.
///
/// scores     [rows, columns] with any row stride; f32 or bf16; columns < 2^31.
/// lengths    [rows] i32, optional: only that many scores of each row count. It is held within 0 and `columns`.
/// positions  [rows, k] i32, contiguous.
///
/// The selection is exact. Ties go to the lower position, -0 equals +0, and NaN counts as -infinity.
/// Needs at most 2 bytes of workspace for each score, 32 a row, and 4 MiB. The tuned kernel takes k up to 2048.
FERRY_API void top_k(Context& ctx, ConstView scores, ConstView lengths, View positions);

}  // namespace ferry
