"""The operators. Each has the arguments and the contract of the C++ function of its name, and writes into given arrays.

On PyTorch's GPU tensors a call is queued on the current stream; otherwise it is complete on return. Gradients do not
pass through. Without `ctx`, it uses this thread's context for the arrays' device.
"""

from ctypes import byref, c_double, c_float, c_int64
from typing import Literal, get_args

from . import _abi
from ._arrays import Array
from ._context import Call, Context
from ._records import (
    Attention,
    Batch,
    Embedding,
    Indexer,
    Matrix,
    Mlp,
    Rope,
    Routing,
    Sampling,
    Weights,
    Yarn,
    matrix_in_c,
)

ScaleRule = Literal["usual", "round_up", "floor", "even", "least_error"]
Reduction = Literal["sum", "sum_of_squares", "max", "min", "max_abs"]
Activation = Literal["identity", "relu", "gelu", "gelu_tanh", "tanh"]
Mask = Literal["none", "causal"]


def rope_frequencies(width: int, theta: float, yarn: Yarn | None = None) -> list[float]:
    """The width / 2 frequencies of `Rope`."""
    values = (c_float * (max(_abi.fitting("width", width, 32), 0) // 2))()
    _abi.call("rope_frequencies", c_int64(width), c_double(theta), byref(yarn._in_c()) if yarn else None, values)
    return list(values)


def gemm(a: Array, b: Array, c: Array, alpha: float = 1, beta: float = 0, *, ctx: Context | None = None) -> None:
    """c = alpha * a @ b + beta * c, for matrices or batches with any strides."""
    call = Call("gemm")
    call.run(ctx, c_double(alpha), call.view("a", a), call.view("b", b), c_double(beta), call.view("c", c, True))


def convert(x: Array, out: Array, *, ctx: Context | None = None) -> None:
    """out = x, rounded to out's type."""
    call = Call("convert")
    call.run(ctx, call.view("x", x), call.view("out", out, True))


def quantize(
    x: Array, out: Weights, rule: ScaleRule = "usual", importance: Array | None = None, *, ctx: Context | None = None
) -> None:
    """Quantises x to FP8 or MXFP4, by the type of `out.values`."""
    call = Call("quantize")
    call.run(
        ctx,
        call.view("x", x),
        matrix_in_c(call, "out", out, True),
        _abi.choose("rule", rule, get_args(ScaleRule)),
        call.view("importance", importance),
    )


def dequantize(matrix: Weights, out: Array, *, ctx: Context | None = None) -> None:
    """out = the elements of an FP8 or MXFP4 matrix."""
    call = Call("dequantize")
    call.run(ctx, matrix_in_c(call, "matrix", matrix), call.view("out", out, True))


def linear(x: Array, weights: Matrix, out: Array, *, ctx: Context | None = None) -> None:
    """out = x @ weights.T"""
    call = Call("linear")
    call.run(ctx, call.view("x", x), matrix_in_c(call, "weights", weights), call.view("out", out, True))


def batched_linear(x: Array, weights: Matrix, out: Array, *, ctx: Context | None = None) -> None:
    """out[b] = x[b] @ weights[b].T"""
    call = Call("batched_linear")
    call.run(ctx, call.view("x", x), matrix_in_c(call, "weights", weights), call.view("out", out, True))


def grouped_linear(x: Array, groups: Array, weights: Matrix, out: Array, *, ctx: Context | None = None) -> None:
    """out[t] = weights[groups[t]] @ x[t]"""
    call = Call("grouped_linear")
    call.run(
        ctx,
        call.view("x", x),
        call.view("groups", groups),
        matrix_in_c(call, "weights", weights),
        call.view("out", out, True),
    )


def rms_norm(x: Array, gain: Array, eps: float, out: Array, *, ctx: Context | None = None) -> None:
    """out = gain * x / sqrt(mean(x^2) + eps), for each row."""
    call = Call("rms_norm")
    call.run(ctx, call.view("x", x), call.view("gain", gain), c_double(eps), call.view("out", out, True))


def add_rms_norm(x: Array, residual: Array, gain: Array, eps: float, out: Array, *, ctx: Context | None = None) -> None:
    """residual += x, and out = its `rms_norm`."""
    call = Call("add_rms_norm")
    call.run(
        ctx,
        call.view("x", x),
        call.view("residual", residual, True),
        call.view("gain", gain),
        c_double(eps),
        call.view("out", out, True),
    )


def layer_norm(x: Array, gain: Array, bias: Array, eps: float, out: Array, *, ctx: Context | None = None) -> None:
    """out = gain * (x - mean) / sqrt(variance + eps) + bias, for each row."""
    call = Call("layer_norm")
    call.run(
        ctx,
        call.view("x", x),
        call.view("gain", gain),
        call.view("bias", bias),
        c_double(eps),
        call.view("out", out, True),
    )


def reduce(reduction: Reduction, x: Array, out: Array, *, ctx: Context | None = None) -> None:
    """out[i] = the reduction of x[i, :]."""
    call = Call("reduce")
    call.run(
        ctx, _abi.choose("reduction", reduction, get_args(Reduction)), call.view("x", x), call.view("out", out, True)
    )


def softmax(x: Array, out: Array, *, ctx: Context | None = None) -> None:
    """Of each row."""
    call = Call("softmax")
    call.run(ctx, call.view("x", x), call.view("out", out, True))


def bias_activate(
    x: Array, bias: Array | None, activation: Activation, out: Array, *, ctx: Context | None = None
) -> None:
    """out = activation(x + bias)"""
    call = Call("bias_activate")
    call.run(
        ctx,
        call.view("x", x),
        call.view("bias", bias),
        _abi.choose("activation", activation, get_args(Activation)),
        call.view("out", out, True),
    )


def swiglu(gate: Array, up: Array, out: Array, *, ctx: Context | None = None) -> None:
    """out = silu(gate) * up"""
    call = Call("swiglu")
    call.run(ctx, call.view("gate", gate), call.view("up", up), call.view("out", out, True))


def embed(table: Array, ids: Array, out: Array, *, ctx: Context | None = None) -> None:
    """out[t] = table[ids[t]]"""
    call = Call("embed")
    call.run(ctx, call.view("table", table), call.view("ids", ids), call.view("out", out, True))


def rope(x: Array, positions: Array, rotation: Rope, out: Array, *, ctx: Context | None = None) -> None:
    """Turns the pairs of x [tokens, heads, width]."""
    call = Call("rope")
    call.run(
        ctx, call.view("x", x), call.view("positions", positions), rotation._in_c(call), call.view("out", out, True)
    )


def route(logits: Array, routing: Routing, ids: Array, weights: Array, *, ctx: Context | None = None) -> None:
    """Chooses and weighs each token's experts."""
    call = Call("route")
    call.run(
        ctx,
        call.view("logits", logits),
        routing._in_c(call),
        call.view("ids", ids, True),
        call.view("weights", weights, True),
    )


def experts(x: Array, ids: Array, stack: Mlp, out: Array, *, ctx: Context | None = None) -> None:
    """out[t, j] = expert ids[t, j] applied to x[t]."""
    call = Call("experts")
    call.run(ctx, call.view("x", x), call.view("ids", ids), stack._in_c(call), call.view("out", out, True))


def weighted_sum(y: Array, weights: Array, addend: Array | None, out: Array, *, ctx: Context | None = None) -> None:
    """out[t] = addend[t] + weights[t] @ y[t]"""
    call = Call("weighted_sum")
    call.run(
        ctx, call.view("y", y), call.view("weights", weights), call.view("addend", addend), call.view("out", out, True)
    )


def write_cache(rows: Array, slots: Array, cache: Array, *, ctx: Context | None = None) -> None:
    """Copies rows[t] into slot slots[t] of a paged cache."""
    call = Call("write_cache")
    call.run(ctx, call.view("rows", rows), call.view("slots", slots), call.view("cache", cache, True))


def find_slots(positions: Array, batch: Batch, cache: Array, slots: Array, *, ctx: Context | None = None) -> None:
    """The slots of positions in each token's sequence."""
    call = Call("find_slots")
    call.run(
        ctx,
        call.view("positions", positions),
        batch._in_c(call),
        call.view("cache", cache),
        call.view("slots", slots, True),
    )


def multi_head_attention(
    q: Array, k: Array, v: Array, scale: float, mask: Mask, out: Array, *, ctx: Context | None = None
) -> None:
    """Ordinary or grouped-query attention, on [batch, tokens, heads, width]."""
    call = Call("multi_head_attention")
    call.run(
        ctx,
        call.view("q", q),
        call.view("k", k),
        call.view("v", v),
        c_double(scale),
        _abi.choose("mask", mask, get_args(Mask)),
        call.view("out", out, True),
    )


def mla_dense(
    q: Array,
    cache: Array,
    batch: Batch,
    scale: float,
    out: Array,
    lse: Array | None = None,
    *,
    ctx: Context | None = None,
) -> None:
    """Absorbed latent attention over all earlier keys."""
    call = Call("mla_dense")
    call.run(
        ctx,
        call.view("q", q),
        call.view("cache", cache),
        batch._in_c(call),
        c_double(scale),
        call.view("out", out, True),
        call.view("lse", lse, True),
    )


def mla_sparse(
    q: Array,
    cache: Array,
    slots: Array,
    scale: float,
    out: Array,
    lse: Array | None = None,
    *,
    ctx: Context | None = None,
) -> None:
    """Absorbed latent attention over listed slots."""
    call = Call("mla_sparse")
    call.run(
        ctx,
        call.view("q", q),
        call.view("cache", cache),
        call.view("slots", slots),
        c_double(scale),
        call.view("out", out, True),
        call.view("lse", lse, True),
    )


def merge_attention(
    parts: Array, part_lse: Array, out: Array, lse: Array | None = None, *, ctx: Context | None = None
) -> None:
    """Joins results over disjoint sets of keys."""
    call = Call("merge_attention")
    call.run(
        ctx,
        call.view("parts", parts),
        call.view("part_lse", part_lse),
        call.view("out", out, True),
        call.view("lse", lse, True),
    )


def index_scores(
    q: Array, weights: Array, cache: Array, batch: Batch, scale: float, scores: Array, *, ctx: Context | None = None
) -> None:
    """The lightning indexer's score of each position."""
    call = Call("index_scores")
    call.run(
        ctx,
        call.view("q", q),
        call.view("weights", weights),
        call.view("cache", cache),
        batch._in_c(call),
        c_double(scale),
        call.view("scores", scores, True),
    )


def top_k(scores: Array, lengths: Array | None, positions: Array, *, ctx: Context | None = None) -> None:
    """The positions of each row's largest scores, in rising order."""
    call = Call("top_k")
    call.run(ctx, call.view("scores", scores), call.view("lengths", lengths), call.view("positions", positions, True))


def sample(
    logits: Array, sampling: Sampling, counters: Array | None, ids: Array, *, ctx: Context | None = None
) -> None:
    """Draws an id from each row."""
    call = Call("sample")
    call.run(
        ctx,
        call.view("logits", logits),
        sampling._in_c(call),
        call.view("counters", counters),
        call.view("ids", ids, True),
    )


def sum_rms_norm(
    y: Array,
    weights: Array,
    addend: Array | None,
    residual: Array,
    gain: Array,
    eps: float,
    out: Array,
    *,
    ctx: Context | None = None,
) -> None:
    """`weighted_sum`, and `add_rms_norm` of that."""
    call = Call("sum_rms_norm")
    call.run(
        ctx,
        call.view("y", y),
        call.view("weights", weights),
        call.view("addend", addend),
        call.view("residual", residual, True),
        call.view("gain", gain),
        c_double(eps),
        call.view("out", out, True),
    )


def add_rms_norm_twice(
    x: Array,
    residual: Array,
    gain: Array,
    second_gain: Array,
    eps: float,
    out: Array,
    second_out: Array,
    *,
    ctx: Context | None = None,
) -> None:
    """`add_rms_norm`, and `rms_norm` of its result."""
    call = Call("add_rms_norm_twice")
    call.run(
        ctx,
        call.view("x", x),
        call.view("residual", residual, True),
        call.view("gain", gain),
        call.view("second_gain", second_gain),
        c_double(eps),
        call.view("out", out, True),
        call.view("second_out", second_out, True),
    )


def moe(
    x: Array,
    router: Matrix,
    routing: Routing,
    stack: Mlp,
    ids: Array,
    weights: Array,
    out: Array,
    *,
    ctx: Context | None = None,
) -> None:
    """The router's `linear`, `route` and `experts`."""
    call = Call("moe")
    call.run(
        ctx,
        call.view("x", x),
        matrix_in_c(call, "router", router),
        routing._in_c(call),
        stack._in_c(call),
        call.view("ids", ids, True),
        call.view("weights", weights, True),
        call.view("out", out, True),
    )


def mlp(x: Array, weights: Mlp, out: Array, *, ctx: Context | None = None) -> None:
    """out = down @ swiglu(gate @ x, up @ x), for each row."""
    call = Call("mlp")
    call.run(ctx, call.view("x", x), weights._in_c(call), call.view("out", out, True))


def eh_proj(
    joined: Array,
    projection: Matrix,
    gain: Array,
    eps: float,
    residual: Array,
    out: Array,
    *,
    ctx: Context | None = None,
) -> None:
    """residual = `linear` of joined, and out = its `rms_norm`."""
    call = Call("eh_proj")
    call.run(
        ctx,
        call.view("joined", joined),
        matrix_in_c(call, "projection", projection),
        call.view("gain", gain),
        c_double(eps),
        call.view("residual", residual, True),
        call.view("out", out, True),
    )


def head_sample(
    x: Array,
    head: Matrix,
    sampling: Sampling,
    counters: Array | None,
    logits: Array,
    ids: Array,
    next: Embedding | None = None,
    *,
    ctx: Context | None = None,
) -> None:
    """The head's `linear`, `sample`, and the drawn ids' embeddings."""
    call = Call("head_sample")
    call.run(
        ctx,
        call.view("x", x),
        matrix_in_c(call, "head", head),
        sampling._in_c(call),
        call.view("counters", counters),
        call.view("logits", logits, True),
        call.view("ids", ids, True),
        next._in_c(call) if next else None,
    )


def attend(
    attention: Attention,
    indexer: Indexer | None,
    batch: Batch,
    selection: Array | None,
    out: Array,
    lse: Array | None = None,
    *,
    ctx: Context | None = None,
) -> None:
    """Stores a layer's keys, selects among them, and attends."""
    call = Call("attend")
    call.run(
        ctx,
        attention._in_c(call),
        indexer._in_c(call) if indexer else None,
        batch._in_c(call),
        call.view("selection", selection, True),
        call.view("out", out, True),
        call.view("lse", lse, True),
    )
