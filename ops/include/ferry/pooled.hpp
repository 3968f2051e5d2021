// DeepSeek-V4's attention: over a window of recent keys, and over pooled keys that each stand for a group of tokens.
#pragma once

#include <ferry/cache.hpp>
#include <ferry/rope.hpp>

namespace ferry {

/// Makes a pooled key whenever a group of tokens is complete. With s over the group's tokens, for each column:
///
///     key = sum over s of softmax(gates[s] + position_bias[s mod ratio]) * values[s]
///
/// It is then given an RMS norm, and RoPE for the group's first position. Values and gates may be twice as wide as a
/// key. Groups then overlap: the softmax takes the first halves of the group before, and the second halves of its own.
///
/// Values and gates wait in the window's pages, and a key lies in the page of its last token, in the row
/// (that token's place in the page) / ratio. So a sequence is cut back or shared by its pages alone.
struct Compressor {
  ConstView projected = {};      ///< [tokens, 2 * gates] f32 with any row stride: the values, and then the gates.
  ConstView position_bias = {};  ///< [ratio, gates] f32, contiguous.
  ConstView gain = {};           ///< [width] f32.
  View recent = {};              ///< [the window's pages, page size, 2 * gates] f32, contiguous.
  View cache = {};               ///< [pages, page size / ratio rounded up, width]. If absent, there is no compressor.
};

/// Chooses among the pooled keys, as `index_scores` and `top_k` do.
struct PooledIndexer {
  /// Of keys of its own, which may be packed. It has the other's ratio, a power of two that divides the page size.
  Compressor keys = {};
  /// [tokens, heads, width], before RoPE. It may be absent while no token sees more pooled keys than are kept.
  ConstView q = {};
  ConstView weights = {};  ///< [tokens, heads] f32, contiguous.
  Index kept = 0;
  float scale = 1;
  bool hadamard = false;  ///< Whether queries and keys of 128 entries are rotated, as in `attend`.
};

/// All heads share each key, which is also its value.
struct PooledHeads {
  ConstView q;     ///< [tokens, heads, width], f32 or bf16. Each head gets an RMS norm with no gain, and RoPE.
  ConstView keys;  ///< [tokens, width], of q's type. They get an RMS norm, and RoPE.
  ConstView gain;  ///< [width], of q's type: of the keys' norm.
  float eps = 1e-6f;
  Rope rotation;  ///< Of the last entries of every vector, in interleaved pairs.
  float scale = 1;
  ConstView sinks;   ///< [heads] f32: the score of one more key, whose value is zero.
  Index window = 0;  ///< A token sees this many recent keys, its own included.
  View cache;        ///< [the window's pages, page size, width].
  /// The window's page table, if it is not the batch's. A token needs only the pages of its window, and those of the
  /// groups that are not yet pooled.
  ConstView window_table = {};
  Compressor pooled = {};
  PooledIndexer indexer = {};
};

/// Adds the tokens to the caches, and attends to each one's window and pooled keys: all that are complete, or those
/// that the indexer keeps. The result is turned back by its token's position:
///
///     e(k)      = exp(scale * dot(q[t, h], k))
///     out[t, h] = RoPE^-1(sum over k of e(k) * k / (exp(sinks[h]) + sum over k of e(k)))
///
/// out  [tokens, heads, width], contiguous, of q's type. If absent, only the caches are written, and q is not read.
///
/// The window's cache and the pooled one both have q's type, or are both packed as FlashMLA has them for a width of
/// 512. That is e4m3 [pages, P, 584], whose pages may be any multiple of 16 bytes apart. A page has P rows of 448 e4m3
/// and 64 bf16; and then for each row 7 e8m0 scales, one for each 64 entries, and a zero. Scales are chosen as by
/// `write_cache`.
///
/// Queries and keys are rounded to their types. Attention then keeps the bound of `mla_sparse`, and its result is
/// rounded once more. Needs the workspace of that and of the indexer's operators, 128 MiB or one token's scores and
/// keys, and 8 * (width + 64) bytes a token.
///
/// The tuned kernels take bf16 heads of 512 entries, on 16-byte boundaries, of which up to 64 are turned.
FERRY_API void attend_pooled(Context& ctx, const PooledHeads& attention, const Batch& batch, View out = {});

}  // namespace ferry
