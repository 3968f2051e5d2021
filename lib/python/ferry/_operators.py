# Written by scripts/generate_bindings.py: do not edit.
# ruff: noqa: I001
# fmt: off
"""The operators. Each is the C++ function of its name, and writes into given arrays.

On PyTorch's GPU tensors a call is queued on the current stream; otherwise it is complete on return. Gradients do not
pass through. Without `ctx`, it uses this thread's context for the arrays' device.
"""

from ctypes import byref, c_double, c_int64
from typing import Literal, get_args

from . import _abi
from ._arrays import Array
from ._context import Call, Context
from ._records import (Attention, Batch, Embedding, HyperConnection, Indexer, Matrix, Mlp, PooledHeads, Rope, Routing,
    Sampling, Window, matrix_in_c)

__all__ = ["unary", "binary", "where", "copy", "multi_head_attention", "mla_dense", "mla_sparse", "merge_attention",
    "write_cache", "find_slots", "convolve", "convolve_transposed", "pool", "resize", "swiglu", "bias_activate",
    "embed", "convert", "dequantize", "sum_rms_norm", "add_rms_norm_twice", "moe", "mlp", "eh_proj", "head_sample",
    "attend", "gather", "scatter_add", "dense", "index_scores", "top_k", "linear", "batched_linear", "grouped_linear",
    "route", "experts", "weighted_sum", "rms_norm", "add_rms_norm", "layer_norm", "group_norm", "instance_norm",
    "batch_norm", "attend_pooled", "reduce", "reduce_over", "softmax", "rope", "sample", "join_streams",
    "add_to_streams"]

Unary = Literal["identity", "relu", "gelu", "gelu_tanh", "tanh", "silu", "sigmoid", "softplus", "elu", "hard_swish",
    "negate", "abs", "sign", "floor", "ceil", "round", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan",
    "atan", "erf", "is_nan", "logical_not"]
_UNARYS = get_args(Unary)
Binary = Literal["add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "modulo", "remainder", "prelu",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and", "logical_or"]
_BINARYS = get_args(Binary)
Mask = Literal["none", "causal"]
_MASKS = get_args(Mask)
Pooling = Literal["max", "mean", "mean_with_padding"]
_POOLINGS = get_args(Pooling)
Interpolation = Literal["nearest", "linear_cells", "linear_corners", "cubic_cells", "cubic_corners"]
_INTERPOLATIONS = get_args(Interpolation)
Activation = Literal["identity", "relu", "gelu", "gelu_tanh", "tanh", "silu"]
_ACTIVATIONS = get_args(Activation)
Reduction = Literal["sum", "sum_of_squares", "max", "min", "max_abs", "mean", "product"]
_REDUCTIONS = get_args(Reduction)


def unary(
    operation: Unary, x: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out = operation(x). NaN stays NaN.

    x    of any type under identity, relu, negate, abs, sign and logical_not; otherwise f64, f32 or bf16.
    out  of x's type; boolean under is_nan and logical_not.

    Barring overflow and underflow, the error is at most 16u * |out|, and for gelu, gelu_tanh and hard_swish 8u * |x|,
    before any rounding to bf16.
    """
    call = Call("unary")
    call.run(ctx, _abi.choose("operation", operation, _UNARYS), byref(call.view("x", x)), byref(call.view("out", out,
        True)))


def binary(
    operation: Binary, a: Array, b: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out = operation(a, b).

    a, b  of one type.
    out   of that type; boolean from `equal` on.

    Barring overflow and underflow, the error is at most 16u * |out| for a power, 6u * |out| for a quotient, and
    otherwise u * |out|, before any rounding to bf16.
    """
    call = Call("binary")
    call.run(ctx, _abi.choose("operation", operation, _BINARYS), byref(call.view("a", a)), byref(call.view("b", b)),
        byref(call.view("out", out, True)))


def where(
    condition: Array, a: Array, b: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out = a where the condition holds, and b elsewhere.

    condition  boolean.
    a, b, out  of one type.
    """
    call = Call("where")
    call.run(ctx, byref(call.view("condition", condition)), byref(call.view("a", a)), byref(call.view("b", b)),
        byref(call.view("out", out, True)))


def copy(
    x: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out = x, converted.

    x, out  each f64, f32, bf16, f16, e4m3, e4m3_fnuz, i32, i64 or boolean.

    A floating-point result is rounded once, to nearest with ties to even; FP8 saturates. An i64 past 2^53 is first
    rounded to f64. An integer is cut towards 0 and saturates, with 0 for NaN; but i64 wraps into i32. A boolean is
    whether x is not 0.
    """
    call = Call("copy")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("out", out, True)))


def multi_head_attention(
    q: Array, k: Array, v: Array, scale: float, mask: Mask, out: Array, *, ctx: Context | None = None
) -> None:
    """
    Ordinary attention. With fewer heads in k and v than in q it is grouped: head h uses g = h / (heads / key heads).

        out[b, t, h, :] = sum over s of softmax(scale * dot(q[b, t, h, :], k[b, s, g, :])) * v[b, s, g, :]

    q    [batch, queries, heads, width]; f64, f32 or bf16.
    k    [batch, keys, key heads, width], of q's type. The key heads divide the heads.
    v    [batch, keys, key heads, value width], of q's type.
    out  [batch, queries, heads, value width], of q's type. It must not overlap an input.

    The first three strides of each are free, so [batch, heads, tokens, width] arrays serve by `transpose(1, 2)`. A
    query that sees no key gets zeros. Arithmetic is fp64 for f64 (u = 2^-53), and otherwise fp32 (u = 2^-24). With
    d = (width + 8) * 2u * the largest |scale| * dot(|q|, |k|), the error is at most 4d + (keys + 32) * 2u times the
    same weighted mean of |v|, before any rounding to bf16. Needs at most 9 MiB of workspace.

    On Vulkan, here and in MLA, bf16 may be scaled into f16's range. That also moves each entry of a query, key or value
    by up to 2^-28 of its largest, or of 2^-60; and each term of the sum by up to 2^-28 of the largest term of the row.
    An entry from 2^100 up counts as infinite, and one that is not finite makes NaN of every row that sees it.
    """
    call = Call("multi_head_attention")
    call.run(ctx, byref(call.view("q", q)), byref(call.view("k", k)), byref(call.view("v", v)), c_double(scale),
        _abi.choose("mask", mask, _MASKS), byref(call.view("out", out, True)))


def mla_dense(
    q: Array, cache: Array, batch: Batch, scale: float, out: Array, lse: Array | None = None, *,
    ctx: Context | None = None
) -> None:
    """
    Multi-head latent attention in its absorbed form, causal, for prefill and decode alike. All heads share one key
    for each position, and its first `rank` entries are also the value. Over the keys s that token t sees:

        a[s]         = scale * dot(q[t, h, :], key[s, :])
        lse[t, h]    = ln(sum over s of exp(a[s]))
        out[t, h, :] = sum over s of exp(a[s] - lse[t, h]) * key[s, 0:rank]

    q      [tokens, heads, width], contiguous; f32 or bf16. In GLM and DeepSeek, width is 576 and rank 512.
    cache  [pages, page size, width] of q's type, or packed; already holding this call's keys. See <ferry/cache.hpp>.
           With a packed one, rank is 512, and q and out start on 16-byte boundaries.
    scale  finite. It is the model's, that of the unabsorbed heads, and not width^-1/2.
    out    [tokens, heads, rank], contiguous, of q's type; 1 <= rank <= width. It must not overlap an input.
    lse    [tokens, heads] f32, contiguous; optional.

    A token that sees no key gets zeros, and -infinity as lse.

    Arithmetic is fp32; with bf16, the softmax's terms and the results over parts of the keys may be rounded to bf16.
    With d = (width + 8) * 2^-23 * the largest |scale| * dot(|q|, |key|) and e = 4d + (keys + 32) * 2^-23, the error of
    lse is at most e. That of out is at most e (in bf16, e + 2^-7) times the same weighted mean of |key[s, 0:rank]|,
    before any rounding to bf16. Needs up to 32 MiB of workspace for a rank of 512.

    The tuned kernel takes bf16 q with width 576 and rank 512, and q, cache and out on 16-byte boundaries. It widens
    packed keys to bf16: exactly under a scale that is a power of two, and otherwise to within 2^-7 of each entry.
    """
    call = Call("mla_dense")
    call.run(ctx, byref(call.view("q", q)), byref(call.view("cache", cache)), byref(batch._in_c(call)), c_double(scale),
        byref(call.view("out", out, True)), byref(call.view("lse", lse, True)))


def mla_sparse(
    q: Array, cache: Array, slots: Array, scale: float, out: Array, lse: Array | None = None, *,
    ctx: Context | None = None
) -> None:
    """
    As `mla_dense`, but token t sees the keys in the slots slots[t, :] and no others.

    slots  [tokens, k] i32 with any row stride, in any order; k < 2^31. A slot outside the cache, such as -1, stands
           for no key. `find_slots` makes them from the positions that `top_k` selects.
    """
    call = Call("mla_sparse")
    call.run(ctx, byref(call.view("q", q)), byref(call.view("cache", cache)), byref(call.view("slots", slots)),
        c_double(scale), byref(call.view("out", out, True)), byref(call.view("lse", lse, True)))


def merge_attention(
    parts: Array, part_lse: Array, out: Array, lse: Array | None = None, *, ctx: Context | None = None
) -> None:
    """
    Merges results of attention over disjoint sets of keys, such as those of several devices:

        lse[t, h]    = ln(sum over i of exp(part_lse[i, t, h]))
        out[t, h, :] = sum over i of exp(part_lse[i, t, h] - lse[t, h]) * parts[i, t, h, :]

    parts     [count, tokens, heads, rank], contiguous; f32 or bf16.
    part_lse  [count, tokens, heads] f32, contiguous. An infinity of either sign stands for no keys, whatever the part
              holds. With no keys in any part, out is zeros and lse is -infinity.
    out       [tokens, heads, rank], contiguous; f32 or bf16. It must not overlap an input.
    lse       [tokens, heads] f32, contiguous; optional.

    With e = (count + 32 + 2 * the largest finite |part_lse|) * 2^-22, the error of lse is at most e, and that of out e
    times the same weighted mean of |parts|, before any rounding to bf16. Needs no workspace. The tuned kernel takes
    bf16 on 16-byte boundaries, with a rank in 8s.
    """
    call = Call("merge_attention")
    call.run(ctx, byref(call.view("parts", parts)), byref(call.view("part_lse", part_lse)), byref(call.view("out", out,
        True)), byref(call.view("lse", lse, True)))


def write_cache(
    rows: Array, slots: Array, cache: Array, *, ctx: Context | None = None
) -> None:
    """
    Copies rows[t, :] into slot slots[t] of the cache, rounded as by `convert`. A slot outside the cache, such as -1,
    is skipped. No two tokens may name the same slot.

    In a packed cache a scale is the least power of two that clips nothing, and at least 2^-13 for FP8. A NaN or an
    infinity makes it NaN.

    rows   [tokens, width] with any row stride; f32 or bf16.
    slots  [tokens] i32.

    Needs no workspace. The tuned kernel takes all arguments.
    """
    call = Call("write_cache")
    call.run(ctx, byref(call.view("rows", rows)), byref(call.view("slots", slots)), byref(call.view("cache", cache,
        True)))


def find_slots(
    positions: Array, batch: Batch, cache: Array, slots: Array, *, ctx: Context | None = None
) -> None:
    """
    slots[t, j] = the slot of position positions[t, j] in token t's sequence, or -1 if the token does not see that
    position. Only the shape of `cache` is used.

    positions, slots  [tokens, k] i32, contiguous. `slots` may be `positions`.

    Needs no workspace.
    """
    call = Call("find_slots")
    call.run(ctx, byref(call.view("positions", positions)), byref(batch._in_c(call)), byref(call.view("cache", cache)),
        byref(call.view("slots", slots, True)))


def convolve(
    x: Array, filters: Array, bias: Array | None, window: Window | None, activation: Activation, out: Array, *,
    ctx: Context | None = None
) -> None:
    """
    out[n, f, o] = activation(bias[f] + the sum over the taps t and the channels c of f's group of
    filters[f, c, t] * x[n, c, the place of tap t]). As in all networks, the filters are not flipped.

    x        [batch, channels, ...].
    filters  [filters, channels / groups, ...].
    bias     [filters]; optional.
    out      [batch, filters, ...]. It must not overlap an input.

    With k terms in a sum, and s the sum of their magnitudes, the error is at most (k + 12) * 3u * s. Needs workspace
    for the filters in the arithmetic's type. A GPU uses up to 16 MiB more, to split a long sum in a fixed order.
    """
    call = Call("convolve")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("filters", filters)), byref(call.view("bias", bias)),
        byref(window._in_c(call)) if window else None, _abi.choose("activation", activation, _ACTIVATIONS),
        byref(call.view("out", out, True)))


def convolve_transposed(
    x: Array, filters: Array, bias: Array | None, window: Window | None, activation: Activation, out: Array, *,
    ctx: Context | None = None
) -> None:
    """
    The transpose of `convolve` with zeros as padding: each x[n, c, i] adds filters[c, f, t] times itself to out[n, f]
    at i * stride + t * dilation - padding. The bias and the activation follow.

    filters  [channels, filters / groups, ...].
    out      [batch, filters, ...], with the extents (extent - 1) * stride - 2 * padding + dilation * (size - 1) + 1 +
             extra. So `extra` is PyTorch's output_padding.

    The rest is as in `convolve`.
    """
    call = Call("convolve_transposed")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("filters", filters)), byref(call.view("bias", bias)),
        byref(window._in_c(call)) if window else None, _abi.choose("activation", activation, _ACTIVATIONS),
        byref(call.view("out", out, True)))


def pool(
    pooling: Pooling, x: Array, window: Window, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out[n, c, o] = the pooling of x[n, c] over the taps of o.

    x, out  [batch, channels, ...]. They must not overlap. Where the windows leave a rest of x uncovered, out may have
            one more entry, whose window is cut short: PyTorch's ceil_mode.

    A mean's error is at most (taps + 8) * u times the mean of the magnitudes. Needs no workspace.
    """
    call = Call("pool")
    call.run(ctx, _abi.choose("pooling", pooling, _POOLINGS), byref(call.view("x", x)), byref(window._in_c(call)),
        byref(call.view("out", out, True)))


def resize(
    interpolation: Interpolation, x: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    Interpolates x onto out's grid.

    x, out  [batch, channels, ...]. They must not overlap.

    With n as x's longest side, the error is at most 256u + n * 2^-48 times the largest magnitude in x. Needs no
    workspace.
    """
    call = Call("resize")
    call.run(ctx, _abi.choose("interpolation", interpolation, _INTERPOLATIONS), byref(call.view("x", x)),
        byref(call.view("out", out, True)))


def swiglu(
    gate: Array, up: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out = gate / (1 + exp(-gate)) * up, element by element.

    gate, up  [tokens, width] with any row stride, both f32 or both bf16. They may be two slices of one array.
    out       [tokens, width] with any row stride, f32 or bf16. It may be `gate` or `up`.

    Arithmetic is fp32. Barring overflow and underflow, the relative error is at most 10 * 2^-24, before any rounding
    to bf16. Needs no workspace.
    """
    call = Call("swiglu")
    call.run(ctx, byref(call.view("gate", gate)), byref(call.view("up", up)), byref(call.view("out", out, True)))


def bias_activate(
    x: Array, bias: Array | None, activation: Activation, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out[t, :] = activation(v), where v = x[t, :] + bias. NaN stays NaN.

    x, out  [tokens, width] with any row stride, both f64, f32 or bf16. `out` may be `x`.
    bias    [width], of the same type; optional.

    Arithmetic is fp64 for f64 (u = 2^-53), and otherwise fp32 (u = 2^-24). Barring overflow and underflow, the error is
    at most 8u * |v|, before any rounding to bf16. Needs no workspace.
    """
    call = Call("bias_activate")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("bias", bias)), _abi.choose("activation", activation,
        _ACTIVATIONS), byref(call.view("out", out, True)))


def embed(
    table: Array, ids: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out[t, :] = table[ids[t], :], rounded as by `convert`. An id outside the table gives a row of zeros.

    table  [vocabulary, hidden] with any row stride; f32, bf16 or f16; or GGUF's blocks, as in `Weights`.
    ids    [tokens] i32.
    out    [tokens, hidden] with any row stride; f32 or bf16.

    Needs no workspace. The tuned kernel takes the rows that that of `rms_norm` does.
    """
    call = Call("embed")
    call.run(ctx, byref(call.view("table", table)), byref(call.view("ids", ids)), byref(call.view("out", out, True)))


def convert(
    x: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out = in, rounded to the nearest value of out's type, ties to the even code.

    in, out  [rows, columns] with any row stride; each f32, bf16, f16, e4m3 or e4m3_fnuz. They must not overlap.

    NaN stays NaN. Overflow gives infinity in bf16 and f16, and the largest value in FP8. In e4m3_fnuz, -0 becomes 0.
    Needs no workspace.
    """
    call = Call("convert")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("out", out, True)))


def dequantize(
    matrix: Matrix, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out = the elements of one FP8, MXFP4 or GGUF matrix, formed in f32 and rounded to out's type.

    out  [rows, columns] with any row stride; f32, bf16 or f16.

    Needs no workspace.
    """
    call = Call("dequantize")
    call.run(ctx, byref(matrix_in_c(call, "matrix", matrix)), byref(call.view("out", out, True)))


def sum_rms_norm(
    y: Array, weights: Array, addend: Array | None, residual: Array, gain: Array, eps: float, out: Array, *,
    ctx: Context | None = None
) -> None:
    """
    `weighted_sum`, and then `add_rms_norm` of that sum:

        residual[t, :] += addend[t, :] + sum over j of weights[t, j] * y[t, j, :]
        out[t, :]       = gain * residual[t, :] / sqrt(mean(residual[t, :]^2) + eps)

    y, weights  as for `weighted_sum`.
    addend      [tokens, hidden] with any row stride, of y's type; optional. `out` may be `addend`.
    The others are as for `add_rms_norm`, with y's type as that of x.

    The sum keeps the bound of `weighted_sum`, and may be rounded to y's type before it is added. Needs no workspace.
    """
    call = Call("sum_rms_norm")
    call.run(ctx, byref(call.view("y", y)), byref(call.view("weights", weights)), byref(call.view("addend", addend)),
        byref(call.view("residual", residual, True)), byref(call.view("gain", gain)), c_double(eps),
        byref(call.view("out", out, True)))


def add_rms_norm_twice(
    x: Array, residual: Array, gain: Array, second_gain: Array, eps: float, out: Array, second_out: Array, *,
    ctx: Context | None = None
) -> None:
    """
    `add_rms_norm`, and then `rms_norm` of `out` as stored, with `second_gain` and the same eps, into `second_out`.
    That is a model's last norm, and the one that its multi-token-prediction (MTP) layer applies to the result.

    `second_out` has any row stride, and overlaps nothing else. Needs no workspace.
    """
    call = Call("add_rms_norm_twice")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("residual", residual, True)), byref(call.view("gain",
        gain)), byref(call.view("second_gain", second_gain)), c_double(eps), byref(call.view("out", out, True)),
        byref(call.view("second_out", second_out, True)))


def moe(
    x: Array, router: Matrix, routing: Routing | None, stack: Mlp, ids: Array, weights: Array, out: Array, *,
    ctx: Context | None = None
) -> None:
    """
    A layer of experts, up to their sum: `linear` with the router into f32, `route`, and `experts`.

    router        [routed experts, hidden].
    stack         the routed experts, and then `routing.shared` more.
    ids, weights  are written as by `route`, and `out` as by `experts`.

    Needs the largest workspace of those, and 4 * (routed experts + 8) bytes a token.
    """
    call = Call("moe")
    call.run(ctx, byref(call.view("x", x)), byref(matrix_in_c(call, "router", router)),
        byref(routing._in_c(call)) if routing else None, byref(stack._in_c(call)), byref(call.view("ids", ids, True)),
        byref(call.view("weights", weights, True)), byref(call.view("out", out, True)))


def mlp(
    x: Array, weights: Mlp, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out[t, :] = down * swiglu(gate * x[t, :], up * x[t, :]).

    x    [tokens, hidden] with any row stride; f32 or bf16.
    out  [tokens, rows] with any row stride; f32 or bf16. It may be `x`.

    The errors, and what the tuned kernel takes, are those of `experts`. Needs at most 12 * (inner + 8) bytes of
    workspace a token, beyond that of `linear`.
    """
    call = Call("mlp")
    call.run(ctx, byref(call.view("x", x)), byref(weights._in_c(call)), byref(call.view("out", out, True)))


def eh_proj(
    joined: Array, projection: Matrix, gain: Array, eps: float, residual: Array, out: Array, *,
    ctx: Context | None = None
) -> None:
    """
    Starts the MTP layer's residual stream: residual = `linear` of `joined`, and out = its `rms_norm`.

    joined      [tokens, 2 * hidden]: in each row the normed embedding, and then the normed hidden state.
    projection  [hidden, 2 * hidden].

    All arrays but the projection have one type, f32 or bf16. Needs the workspace of `linear`.
    """
    call = Call("eh_proj")
    call.run(ctx, byref(call.view("joined", joined)), byref(matrix_in_c(call, "projection", projection)),
        byref(call.view("gain", gain)), c_double(eps), byref(call.view("residual", residual, True)),
        byref(call.view("out", out, True)))


def head_sample(
    x: Array, head: Matrix, sampling: Sampling | None, counters: Array | None, logits: Array, ids: Array,
    next: Embedding | None = None, *, ctx: Context | None = None
) -> None:
    """
    From the last hidden states to the next step's input, with no host between: `linear` with the head into `logits`,
    `sample` into `ids`, and their embeddings if `next` is given.

    logits  [tokens, vocabulary] f32 with any row stride.

    Needs the larger workspace of `linear` and `sample`.
    """
    call = Call("head_sample")
    call.run(ctx, byref(call.view("x", x)), byref(matrix_in_c(call, "head", head)),
        byref(sampling._in_c(call)) if sampling else None, byref(call.view("counters", counters)),
        byref(call.view("logits", logits, True)), byref(call.view("ids", ids, True)),
        byref(next._in_c(call)) if next else None)


def attend(
    attention: Attention, indexer: Indexer | None, batch: Batch, selection: Array | None, out: Array,
    lse: Array | None = None, *, ctx: Context | None = None
) -> None:
    """
    Adds the tokens' keys to the caches, chooses the keys that each token attends to, and attends:

        indexer  selection
        absent   absent     `mla_dense`
        given    absent     the same; the indexer's keys are only stored, and its q and weights may be absent
        given    given      `index_scores`, `top_k` and `find_slots` write `selection`, and `mla_sparse` reads it
        absent   given      `mla_sparse` reads what an earlier layer wrote

    batch      already counts these tokens. A token that sees n keys has the position n - 1, and its key goes there.
    selection  [tokens, k] i32, contiguous: slots, and then -1.
    out, lse   as for `mla_dense`.

    Keys and queries are rounded once, after their norm and rotations, and otherwise keep the bounds of `rms_norm`,
    `layer_norm` and `rope`. That step is listed as "write_rows", and the later ones
    keep their own bounds. Beyond the largest workspace of a step, it needs room for the indexer's q and for its
    scores. Tokens take turns so that those stay within 128 MiB, or one token's if that is more.
    """
    call = Call("attend")
    call.run(ctx, byref(attention._in_c(call)), byref(indexer._in_c(call)) if indexer else None,
        byref(batch._in_c(call)), byref(call.view("selection", selection, True)), byref(call.view("out", out, True)),
        byref(call.view("lse", lse, True)))


def gather(
    x: Array, axis: int, indices: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out[.., j, ..] = x[.., indices[.., j, ..], ..]. An index out of range gives 0.

    x, out  of one type: f64, f32, bf16, i32, i64 or boolean. Their extents differ only along the axis.

    Needs no workspace.
    """
    call = Call("gather")
    call.run(ctx, byref(call.view("x", x)), c_int64(_abi.fitting("axis", axis)), byref(call.view("indices", indices)),
        byref(call.view("out", out, True)))


def scatter_add(
    x: Array, axis: int, indices: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out[.., indices[.., j, ..], ..] += x[.., j, ..]. An index out of range adds nothing.

    x, out  of one type: f64, f32, bf16, i32 or i64. Their extents differ only along the axis, and are below 2^31 there.

    Terms are added in the order of j, in fp64 (u = 2^-53) or in 64-bit integers, and rounded once. So every run and
    device gives the same bits. With n terms, out's own among them, the error is at most n * u times the sum of their
    magnitudes, before that rounding. Needs 16 bytes of workspace for each index.
    """
    call = Call("scatter_add")
    call.run(ctx, byref(call.view("x", x)), c_int64(_abi.fitting("axis", axis)), byref(call.view("indices", indices)),
        byref(call.view("out", out, True)))


def dense(
    x: Array, weights: Array, bias: Array | None, activation: Activation, addend: Array | None, out: Array, *,
    ctx: Context | None = None
) -> None:
    """
    A dense layer in one step: out[t, n] = activation(sum over c of x[t, c] * weights[n, c] + bias[n]) + addend[t, n].

    x        [tokens, columns]; f64, f32, f16 or bf16.
    weights  [rows, columns], of x's type.
    bias     [rows], of out's type; optional.
    addend   [tokens, rows], of out's type; optional.
    out      [tokens, rows], of x's type; or f32 under f16 or bf16. It may be `addend`.

    Strides, arithmetic and workspace are those of `gemm`. With s = |x| * |weights|^T + |bias|, the error is at most
    (columns + 12) * 3u * s + 2u * |addend|, before any rounding to 16 bits.
    """
    call = Call("dense")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("weights", weights)), byref(call.view("bias", bias)),
        _abi.choose("activation", activation, _ACTIVATIONS), byref(call.view("addend", addend)), byref(call.view("out",
        out, True)))


def index_scores(
    q: Array, weights: Array, cache: Array, batch: Batch, scale: float, scores: Array, *, ctx: Context | None = None
) -> None:
    """
    The lightning indexer's score of each position s that token t sees:

        scores[t, s] = scale * sum over h of weights[t, h] * max(0, dot(q[t, h, :], key[s, :]))

    q        [tokens, heads, width] with any token stride; f32 or bf16.
    weights  [tokens, heads] f32, contiguous.
    cache    [pages, page size, width] of q's type, or packed; already holding this call's keys. See <ferry/cache.hpp>.
             With a packed one, the rows of q start on 16-byte boundaries. q is never rounded.
    scores   [tokens, columns] f32 with any row stride. Positions from `columns` on are not scored, and entries past
             those that a token sees are left as they are. A position whose page is outside the cache gets -infinity.

    Arithmetic is fp32. The error is at most
    (width + heads + 8) * 2^-23 * |scale| * sum over h of |weights[t, h]| * dot(|q[t, h, :]|, |key[s, :]|).
    Needs no workspace.

    The tuned kernel takes up to 128 heads of width 128 in bf16, q and the cache on 16-byte boundaries, and pages of a
    multiple of 16 rows. Up to 256 heads of a sequence's tokens share a pass over its keys; 192 with 64 KiB of LDS.
    On Vulkan, bf16 queries and their keys may be scaled into f16's range, as in `multi_head_attention`.
    """
    call = Call("index_scores")
    call.run(ctx, byref(call.view("q", q)), byref(call.view("weights", weights)), byref(call.view("cache", cache)),
        byref(batch._in_c(call)), c_double(scale), byref(call.view("scores", scores, True)))


def top_k(
    scores: Array, lengths: Array | None, positions: Array, *, ctx: Context | None = None
) -> None:
    """
    Writes the positions of each row's k largest scores, in rising order of position. A row with fewer than k scores
    gives them all, and then -1.

    scores     [rows, columns] with any row stride; f32 or bf16; columns < 2^31.
    lengths    [rows] i32, optional: only that many scores of each row count. It is held within 0 and `columns`.
    positions  [rows, k] i32, contiguous.

    The selection is exact. Ties go to the lower position, -0 equals +0, and NaN counts as -infinity.
    Needs at most 2 bytes of workspace for each score, 32 a row, and 4 MiB. The tuned kernel takes k up to 2048.
    """
    call = Call("top_k")
    call.run(ctx, byref(call.view("scores", scores)), byref(call.view("lengths", lengths)), byref(call.view("positions",
        positions, True)))


def linear(
    x: Array, weights: Matrix, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out[t, n] = sum over c of weights[n, c] * x[t, c].

    x        [tokens, columns] with any row stride; f32 or bf16.
    weights  [rows, columns]: wide, FP8, MXFP4 or GGUF. An FP8 NaN code is read as some finite value or as NaN.
    out      [tokens, rows] with any row stride; f32 or bf16. It must not overlap an input.

    Sums are fp32. Barring overflow and underflow, the error is at most
    (columns + 8) * 2^-23 * sum over c of |weights[n, c] * x[t, c]|, before any rounding to bf16. With bf16 x, a GPU
    may round GGUF's weights to bf16, which adds 2^-8 of that sum.

    Rows that start on 16-byte boundaries are much faster. Needs at most the 32 MiB of workspace that a context starts
    with. As with `gemm`, having less can change the last bits.

    All three may instead be f64, with the arithmetic and the bound of `gemm`.

    The tuned kernel takes bf16 x on such boundaries, and weights whose rows start and end on them: bf16, MXFP4, or e4m3
    in blocks of 128 columns or more; or up to 512 rows of f32, such as a router. With MXFP4 and e4m3, `Activations` can
    ask it to round x to FP8, under one scale for each token. On random data a row of out then has a relative error, in
    the 2-norm, under 2^-4. A NaN or infinity in x makes its token's row NaN, and an MXFP4 block whose scale is over
    2^14 below its neighbours' loses bits.

    It also takes up to 8 tokens on GGUF's blocks, in multiples of 64 columns, where the matrix has no gaps and starts
    and ends on such boundaries. It rounds no weight. It reads each x to within 2^-21 of the largest among its 64
    columns, and exactly if it is within 2^13 of that.

    On Vulkan, that holds for up to 8 tokens of bf16 on GGUF's blocks. More tokens of bf16 on any weights may be scaled
    into f16's range. That also moves each x by up to 2^-28 of its token's largest, and each weight by up to 2^-21 of
    its row's largest, or GGUF's by 2^-11 of itself. Where the driver keeps f16's subnormals, the first two are 2^11
    times less.

    On the host, `Activations` can ask for x to be rounded to int8 for GGUF's blocks. Each x then moves by up to 1/254
    of the largest among its 32 columns. In both cases a NaN or infinity in x makes its token's row NaN.
    """
    call = Call("linear")
    call.run(ctx, byref(call.view("x", x)), byref(matrix_in_c(call, "weights", weights)), byref(call.view("out", out,
        True)))


def batched_linear(
    x: Array, weights: Matrix, out: Array, *, ctx: Context | None = None
) -> None:
    """
    `linear` for each b: out[b] = x[b] * weights[b]^T.

    x        [batch, tokens, columns], with any strides in the first two dimensions.
    weights  [batch, rows, columns].
    out      [batch, tokens, rows], likewise. So [tokens, heads, width] arrays serve as they are, by `transpose(0, 1)`.

    Types, the error bound and the workspace are those of `linear`. In a batch of two or more, x is never rounded.
    """
    call = Call("batched_linear")
    call.run(ctx, byref(call.view("x", x)), byref(matrix_in_c(call, "weights", weights)), byref(call.view("out", out,
        True)))


def grouped_linear(
    x: Array, groups: Array, weights: Matrix, out: Array, *, ctx: Context | None = None
) -> None:
    """
    `linear` with a matrix chosen for each token: out[t] = weights[groups[t]] * x[t].

    x        [tokens, columns] with any row stride, in any order of groups; fewer than 2^31 tokens.
    groups   [tokens] i32. A group outside the stack gives a row of zeros.
    weights  [matrices, rows, columns].
    out      [tokens, rows] with any row stride.

    Types, but for f64, and the error bound are those of `linear`. Needs 12 bytes of workspace a token. The tuned kernel
    takes under 4096 matrices, and needs at most 2 * (columns + 6) bytes a token, 1 KiB a matrix, and 9 MiB.
    """
    call = Call("grouped_linear")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("groups", groups)), byref(matrix_in_c(call, "weights",
        weights)), byref(call.view("out", out, True)))


def route(
    logits: Array, routing: Routing | None, ids: Array, weights: Array, *, ctx: Context | None = None
) -> None:
    """
    Chooses for each token the k experts with the largest key p + bias, best first, and weighs them:

        weights[t, j] = scale * p[ids[t, j]] / (normalize ? sum over j of p[ids[t, j]] + 1e-20 : 1)

    logits   [tokens, experts] with any row stride; f32 or bf16. Trained routers need f32.
    ids      [tokens, k + shared] i32, contiguous. k is at most the number of experts in the kept groups.
    weights  [tokens, k + shared] f32, contiguous. The shared experts come last, in order, with the weight 1.

    Ties go to the lower expert or group, and NaN counts as -infinity, so a token's ids are always distinct and valid.
    Arithmetic is fp32. Barring underflow, the relative error of p is at most e = (experts + 2 * the spread of the
    token's logits + 16) * 2^-24 under softmax, and otherwise 8 * 2^-24; that of a weight is at most
    2e + (k + 2) * 2^-24. Needs no workspace. The tuned kernel takes up to 512 experts, and 32 ids a token.
    """
    call = Call("route")
    call.run(ctx, byref(call.view("logits", logits)), byref(routing._in_c(call)) if routing else None,
        byref(call.view("ids", ids, True)), byref(call.view("weights", weights, True)))


def experts(
    x: Array, ids: Array, stack: Mlp, out: Array, *, ctx: Context | None = None
) -> None:
    """
    Applies to each token each of its experts. With e = ids[t, j]:

        out[t, j, :] = down[e] * swiglu(gate[e] * x[t, :], up[e] * x[t, :])

    x    [tokens, hidden] with any row stride; f32 or bf16.
    ids  [tokens, k] i32, contiguous, fewer than 2^31 in all. An id outside the stack gives a row of zeros.
    out  [tokens, k, hidden], contiguous; f32 or bf16. It must not overlap an input.

    Each product keeps the bound of `linear`. The gate and up sums stay in fp32, and the result of `swiglu` is rounded
    to x's type. On random data that gives a row a relative error, in the 2-norm, under 2^-18 in f32 and 2^-7 in bf16.
    Needs at most 12 * (inner + 1) bytes of workspace for each id, and 1 KiB.

    The tuned kernel takes what that of `linear` does, with gate and up in one format, and under 4096 experts. It may
    round the input of both products to FP8, which brings that error to under 2^-3. It needs at most 4 * (inner + 3)
    bytes of workspace for each id, 2 * (hidden + 2) for each token, 1 KiB for each expert, and 17 MiB.
    """
    call = Call("experts")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("ids", ids)), byref(stack._in_c(call)),
        byref(call.view("out", out, True)))


def weighted_sum(
    y: Array, weights: Array, addend: Array | None, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out[t, :] = addend[t, :] + sum over j of weights[t, j] * y[t, j, :], summed in the order of j.

    y        [tokens, k, hidden], contiguous; f32 or bf16.
    weights  [tokens, k] f32, contiguous.
    addend   [tokens, hidden] with any row stride, of out's type; optional. Usually the shared expert's output.
    out      [tokens, hidden] with any row stride; f32 or bf16. It may be `addend`.

    Arithmetic is fp32. The error is at most (k + 2) * 2^-24 times the sum of the terms' magnitudes, before any
    rounding to bf16. Needs no workspace. The tuned kernel takes all arguments.
    """
    call = Call("weighted_sum")
    call.run(ctx, byref(call.view("y", y)), byref(call.view("weights", weights)), byref(call.view("addend", addend)),
        byref(call.view("out", out, True)))


def rms_norm(
    x: Array, gain: Array, eps: float, out: Array, *, ctx: Context | None = None
) -> None:
    """
    For each row i:

        out[i, :] = gain * x[i, :] / sqrt(mean(x[i, :]^2) + eps)

    x, out  [tokens, hidden] with any row stride, both f32 or both bf16. `out` may be `x`; nothing else may overlap.
    gain    [hidden], of the same type.
    eps     positive and finite in f32.

    Arithmetic is fp32, and x may have any finite size, even if its squares overflow. Barring underflow, the relative
    error of `out` is at most (hidden / 2 + 8) * 2^-24, before any rounding to bf16. Needs no workspace.

    The tuned kernel takes bf16 rows on 16-byte boundaries, with hidden a multiple of 8 up to 24,576.
    """
    call = Call("rms_norm")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("gain", gain)), c_double(eps), byref(call.view("out", out,
        True)))


def add_rms_norm(
    x: Array, residual: Array, gain: Array, eps: float, out: Array, *, ctx: Context | None = None
) -> None:
    """
    Adds `x` to the residual stream in place and writes the stream's RMS norm. For each row i:

        residual[i, :] += x[i, :]
        out[i, :]       = gain * residual[i, :] / sqrt(mean(residual[i, :]^2) + eps)

    x, gain, out  as in `rms_norm`.
    residual      [tokens, hidden] with any row stride; of x's type, or f32 to keep a wide stream under bf16 layers.

    The sum is formed in fp32 and rounded to the residual's type. The norm reads the residual as stored, and keeps
    the bound of `rms_norm`. Needs no workspace.
    """
    call = Call("add_rms_norm")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("residual", residual, True)), byref(call.view("gain",
        gain)), c_double(eps), byref(call.view("out", out, True)))


def layer_norm(
    x: Array, gain: Array, bias: Array, eps: float, out: Array, *, ctx: Context | None = None
) -> None:
    """
    For each row i, with d = x[i, :] - mean(x[i, :]):

        out[i, :] = gain * d / sqrt(mean(d^2) + eps) + bias

    x, gain, eps, out  as in `rms_norm`.
    bias               [hidden], of the same type.

    Arithmetic is fp32. With s = sqrt(mean(d^2) + eps) and a = mean(|x[i, :]|), the error is at most
    (hidden + 16) * 2^-24 * (|gain| * (|d| + a) / s + |bias|) to first order, before any rounding to bf16.
    Needs no workspace.
    """
    call = Call("layer_norm")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("gain", gain)), byref(call.view("bias", bias)),
        c_double(eps), byref(call.view("out", out, True)))


def group_norm(
    x: Array, groups: int, gain: Array | None, bias: Array | None, eps: float, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out = (x - mean) / sqrt(variance + eps) * gain[c] + bias[c], with the mean and the biased variance of each sample's
    group of channels.

    x, out      [batch, channels, ...] with any strides and up to 7 dimensions; both f64, f32 or bf16. `out` may be `x`.
    groups      divides the channels.
    gain, bias  [channels], of the same type; each optional.

    The moments are summed in fp64. With u = 2^-53 for f64 and otherwise 2^-24, and n elements in a group, the error is
    at most (12u + n^2 * 2^-51) * (|gain| * (|x| + |mean|) / sqrt(variance + eps) + |bias|), barring overflow and
    underflow, and before any rounding to bf16. Needs 16 bytes of workspace for each group of each sample, and 2 MiB.
    """
    call = Call("group_norm")
    call.run(ctx, byref(call.view("x", x)), c_int64(_abi.fitting("groups", groups)), byref(call.view("gain", gain)),
        byref(call.view("bias", bias)), c_double(eps), byref(call.view("out", out, True)))


def instance_norm(
    x: Array, gain: Array | None, bias: Array | None, eps: float, out: Array, *, ctx: Context | None = None
) -> None:
    """
    `group_norm` with a group for each channel.
    """
    call = Call("instance_norm")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("gain", gain)), byref(call.view("bias", bias)),
        c_double(eps), byref(call.view("out", out, True)))


def batch_norm(
    x: Array, mean: Array, variance: Array, gain: Array | None, bias: Array | None, eps: float, out: Array, *,
    ctx: Context | None = None
) -> None:
    """
    `instance_norm` with given moments, as a trained network has them.

    mean, variance  [channels], of x's type.

    Its bound is that of `group_norm` for n = 0. Needs no workspace.
    """
    call = Call("batch_norm")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("mean", mean)), byref(call.view("variance", variance)),
        byref(call.view("gain", gain)), byref(call.view("bias", bias)), c_double(eps), byref(call.view("out", out,
        True)))


def attend_pooled(
    attention: PooledHeads, batch: Batch, out: Array | None = None, *, ctx: Context | None = None
) -> None:
    """
    Adds the tokens to the caches, and attends to each one's window and pooled keys: all that are complete, or those
    that the indexer keeps. The result is turned back by its token's position:

        e(k)      = exp(scale * dot(q[t, h], k))
        out[t, h] = RoPE^-1(sum over k of e(k) * k / (exp(sinks[h]) + sum over k of e(k)))

    out  [tokens, heads, width], contiguous, of q's type. If absent, only the caches are written, and q is not read.

    The window's cache and the pooled one both have q's type, or are both packed as FlashMLA has them for a width of
    512. That is e4m3 [pages, P, 584], whose pages may be any multiple of 16 bytes apart. A page has P rows of 448 e4m3
    and 64 bf16; and then for each row 7 e8m0 scales, one for each 64 entries, and a zero. Scales are chosen as by
    `write_cache`.

    Queries and keys are rounded to their types. Attention then keeps the bound of `mla_sparse`, and its result is
    rounded once more. Needs the workspace of that and of the indexer's operators, 128 MiB or one token's scores and
    keys, and 8 * (width + 64) bytes a token.

    The tuned kernels take bf16 heads of 512 entries, on 16-byte boundaries, of which up to 64 are turned.
    """
    call = Call("attend_pooled")
    call.run(ctx, byref(attention._in_c(call)), byref(batch._in_c(call)), byref(call.view("out", out, True)))


def reduce(
    reduction: Reduction, x: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out[i] = the reduction of x[i, :]. For a whole array, pass it as one row.

    x    [rows, columns] with any row stride; f64, f32 or bf16.
    out  [rows]; f64 for f64, and otherwise f32. It must not overlap x.

    A NaN makes its row's result NaN. With no columns, max is -infinity, min is infinity, the mean is NaN, the
    product is 1 and the others are 0. Barring overflow and underflow, the error of a sum, mean or product is at most
    (columns + 2) * u times that of its terms' magnitudes, and the rest are exact. Needs at most 1 MiB of workspace.
    """
    call = Call("reduce")
    call.run(ctx, _abi.choose("reduction", reduction, _REDUCTIONS), byref(call.view("x", x)), byref(call.view("out",
        out, True)))


def reduce_over(
    reduction: Reduction, x: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    Reduces x over each dimension in which out's extent is 1.

    x    of any rank and strides; f64, f32, bf16, i32 or i64.
    out  of x's rank and type; or f32 under bf16. It must not overlap x.

    Arithmetic is fp64, or in 64-bit integers that wrap. The rest is as in `reduce`.
    """
    call = Call("reduce_over")
    call.run(ctx, _abi.choose("reduction", reduction, _REDUCTIONS), byref(call.view("x", x)), byref(call.view("out",
        out, True)))


def softmax(
    x: Array, out: Array, *, ctx: Context | None = None
) -> None:
    """
    out[i, :] = exp(x[i, :]) / the sum of those.

    x, out  [rows, columns] with any row stride, both f64, f32 or bf16. `out` may be `x`.

    An entry of -infinity gets 0, even if its whole row is so. A NaN or +infinity makes its row NaN. Barring underflow,
    the relative error is at most (columns + 2 * the spread of the row's finite entries + 16) * u, before any rounding
    to bf16. Needs no workspace.
    """
    call = Call("softmax")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("out", out, True)))


def rope(
    x: Array, positions: Array, rotation: Rope, out: Array, *, ctx: Context | None = None
) -> None:
    """
    Turns each pair (a, b) of x[t, h, :] by the angle p = positions[t] * frequencies[i], which is formed in f32:

        (a, b) -> magnitude * (a cos p - b sin p,  a sin p + b cos p)

    x, out     [tokens, heads, width] with any token and head strides, both f32 or both bf16. `out` may be `x`.
               To turn part of each head, pass a slice.
    positions  [tokens] i32.

    Given p, the error is at most 8 * 2^-24 * |magnitude| * (|a| + |b|), before any rounding to bf16.
    Needs no workspace.
    """
    call = Call("rope")
    call.run(ctx, byref(call.view("x", x)), byref(call.view("positions", positions)), byref(rotation._in_c(call)),
        byref(call.view("out", out, True)))


def sample(
    logits: Array, sampling: Sampling | None, counters: Array | None, ids: Array, *, ctx: Context | None = None
) -> None:
    """
    Draws ids[t] from the softmax of what `sampling` keeps of logits[t, :].

    logits    [tokens, vocabulary] with any row stride; f32 or bf16; 1 <= vocabulary <= 2^24.
    counters  [tokens] i64; may be absent if greedy. The random numbers of a row are a function (Philox 4x32-10) of
              the seed, its counter and the id alone. So give each draw a counter of its own.
    ids       [tokens] i32.

    NaN counts as -infinity, and a row with nothing to draw gives id 0. Greedy choice and top-k are exact. top-p's
    threshold is met to within 2^-18 + vocabulary * 2^-39, and min-p's to a relative 2^-18.
    Needs at most 5 KiB of workspace a row, and 8 MiB. The tuned kernel takes under 2^26 rows.
    """
    call = Call("sample")
    call.run(ctx, byref(call.view("logits", logits)), byref(sampling._in_c(call)) if sampling else None,
        byref(call.view("counters", counters)), byref(call.view("ids", ids, True)))


def join_streams(
    streams: Array, connection: HyperConnection, mix: Array | None, out: Array, *, ctx: Context | None = None
) -> None:
    """
    Makes a block's input: out[t, :] = sum over i of pre[i] * streams[t, i, :].

    streams  [tokens, n, hidden], contiguous; f32 or bf16. n is from 1 to 4.
    mix      [tokens, n + n^2] f32, contiguous. It gets post, and then C by rows. With only `pre`, it is not used.
    out      [tokens, hidden], contiguous, of the streams' type.

    Arithmetic is fp32. z has the bound of `linear`, and out that of `weighted_sum` for the weights that follow from it.
    Squares that overflow give NaN. Needs the workspace of `linear`, and 2 * (hidden + 128) bytes a token.

    The tuned kernel takes bf16 streams on a 16-byte boundary, whose hidden size is a multiple of 64.
    """
    call = Call("join_streams")
    call.run(ctx, byref(call.view("streams", streams)), byref(connection._in_c(call)), byref(call.view("mix", mix,
        True)), byref(call.view("out", out, True)))


def add_to_streams(
    y: Array, mix: Array, streams: Array, *, ctx: Context | None = None
) -> None:
    """
    Adds a block's output: streams[t, j, :] = post[j] * y[t, :] + sum over i of C[i, j] * streams[t, i, :].

    y  [tokens, hidden], contiguous, of the streams' type. The others are as for `join_streams`, and so is the tuned
       kernel.

    It has the bound of `weighted_sum` for n + 1 terms. Needs no workspace.
    """
    call = Call("add_to_streams")
    call.run(ctx, byref(call.view("y", y)), byref(call.view("mix", mix)), byref(call.view("streams", streams, True)))
