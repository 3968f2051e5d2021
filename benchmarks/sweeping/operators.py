"""The other operators on the host, each on a random shape, through Ferry's Python interface and as PyTorch has them."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import ferry

from .calls import Pair
from .shapes import size

ELEMENTS = (1 << 20, 1 << 23)  # of the largest array


class Case:
    """Draws sizes and arrays, and keeps the arrays' shapes for the report."""

    def __init__(self, rng: random.Random, dtype: Any) -> None:
        self.rng, self.dtype, self.multiple = rng, dtype, rng.choice((1, 8))
        self.arrays: list[tuple[int, ...]] = []

    def size(self, least: int, most: int) -> int:
        return size(self.rng, least, most, self.multiple)

    def count(self, each: int) -> int:
        return max(size(self.rng, *ELEMENTS) // each, 1)

    def normal(self, *extents: int) -> Any:
        self.arrays.append(extents)
        return torch.randn(extents, dtype=self.dtype)

    def rows(self, least: int = 8, most: int = 16384) -> tuple[Any, Any, Any]:
        """A matrix, and two more of its shape for the results."""
        width = self.size(least, most)
        x = self.normal(self.count(width), width)
        return x, torch.zeros_like(x), torch.zeros_like(x)


def activation(name: Any, peer: Callable[..., Any], case: Case) -> Pair:
    x, out, theirs = case.rows()
    return Pair(lambda: ferry.bias_activate(x, None, name, out), lambda: peer(x, out=theirs), out)


def swiglu(case: Case) -> Pair:
    gate, out, theirs = case.rows(64)
    up = case.normal(*gate.shape)
    return Pair(lambda: ferry.swiglu(gate, up, out), lambda: torch.ops.aten.silu.out(gate, out=theirs).mul_(up), out)


def softmax(case: Case) -> Pair:
    x, out, theirs = case.rows()
    return Pair(lambda: ferry.softmax(x, out), lambda: torch.softmax(x, 1, out=theirs), out)


def layer_norm(case: Case) -> Pair:
    x, out, _ = case.rows()
    gain, bias = case.normal(x.shape[1]), case.normal(x.shape[1])
    return Pair(
        lambda: ferry.layer_norm(x, gain, bias, 1e-5, out),
        lambda: functional.layer_norm(x, gain.shape, gain, bias),
        out,
    )


def rms_norm(case: Case) -> Pair:
    x, out, _ = case.rows()
    gain = case.normal(x.shape[1])
    return Pair(lambda: ferry.rms_norm(x, gain, 1e-5, out), lambda: functional.rms_norm(x, gain.shape, gain, 1e-5), out)


def reduction(name: Any, peer: Callable[..., Any], case: Case) -> Pair:
    x, _, _ = case.rows(8, 1 << 22)
    out = torch.zeros(len(x), dtype=torch.promote_types(case.dtype, torch.float32))
    return Pair(lambda: ferry.reduce(name, x, out), lambda: peer(x, 1), out)


def convert(case: Case) -> Pair:
    x, _, _ = case.rows()
    out, theirs = (torch.zeros(x.shape, dtype=torch.float16) for _ in range(2))
    return Pair(lambda: ferry.convert(x, out), lambda: theirs.copy_(x), out)


def embed(case: Case) -> Pair:
    table, out, theirs = case.rows(64)
    ids = torch.randint(len(table), (len(table),), dtype=torch.int32)
    return Pair(lambda: ferry.embed(table, ids, out), lambda: torch.index_select(table, 0, ids, out=theirs), out)


def weighted_sum(case: Case) -> Pair:
    hidden, k = case.size(256, 8192), case.rng.choice((2, 4, 8))
    y = case.normal(case.count(k * hidden), k, hidden)
    weights, out = torch.rand(len(y), k), torch.zeros_like(y[:, 0]).contiguous()
    narrow = weights.to(case.dtype)[:, None]
    return Pair(lambda: ferry.weighted_sum(y, weights, None, out), lambda: (narrow @ y)[:, 0], out)


def rope(case: Case) -> Pair:
    heads, width = case.rng.choice((4, 9, 32)), case.rng.choice((64, 128))
    x = case.normal(case.count(heads * width), heads, width)
    positions, out = torch.arange(len(x), dtype=torch.int32), torch.zeros_like(x)
    frequencies = torch.tensor(ferry.rope_frequencies(width, 1e4))

    def peer() -> Any:
        angles = (positions[:, None] * frequencies)[:, None]
        cos, sin, (a, b) = angles.cos().to(x.dtype), angles.sin().to(x.dtype), x.chunk(2, -1)
        return torch.cat((a * cos - b * sin, a * sin + b * cos), -1)

    return Pair(lambda: ferry.rope(x, positions, ferry.Rope(frequencies, "half_split"), out), peer, out)


def top_k(case: Case) -> Pair:
    x, _, _ = case.rows(2048, 1 << 17)
    x = torch.randperm(x.numel()).view_as(x).float()  # PyTorch breaks ties in its own way.
    out = torch.zeros(len(x), case.size(8, 2048), dtype=torch.int32)
    return Pair(lambda: ferry.top_k(x, None, out), lambda: x.topk(out.shape[1], sorted=False)[1].sort()[0], out)


def greedy(case: Case) -> Pair:
    x, _, _ = case.rows(30_000, 200_000)
    out = torch.zeros(len(x), dtype=torch.int32)
    return Pair(lambda: ferry.sample(x, None, None, out), lambda: x.argmax(1), out)


def route(case: Case) -> Pair:
    x, _, _ = case.rows(32, 384)
    ids, out = torch.zeros(len(x), 8, dtype=torch.int32), torch.zeros(len(x), 8)

    def peer() -> Any:
        best = x.sigmoid().topk(8)[0]
        return best / best.sum(1, keepdim=True)

    return Pair(lambda: ferry.route(x, None, ids, out), peer, out)


def linear(case: Case) -> Pair:
    columns = case.size(256, 8192)
    weights, x = case.normal(case.count(columns), columns), case.normal(case.size(1, 1024), columns)
    out, theirs = (torch.zeros(len(x), len(weights), dtype=case.dtype) for _ in range(2))
    return Pair(lambda: ferry.linear(x, weights, out), lambda: torch.matmul(x, weights.T, out=theirs), out)


def dense(case: Case) -> Pair:
    rows, columns = case.size(8, 512), case.size(8, 512)
    x, weights = case.normal(case.count(max(rows, columns)), columns), case.normal(rows, columns) / columns**0.5
    bias, (out, theirs) = case.normal(rows), (torch.zeros(len(x), rows, dtype=case.dtype) for _ in range(2))
    return Pair(
        lambda: ferry.dense(x, weights, bias, "tanh", None, out),
        lambda: torch.addmm(bias, x, weights.T, out=theirs).tanh_(),
        out,
    )


def experts(case: Case) -> Pair:
    count, hidden, inner, tokens = 16, case.size(256, 1024), case.size(128, 512), case.size(1, 1024)
    gate, up = (case.normal(count, inner, hidden) / hidden**0.5 for _ in range(2))
    down, x = case.normal(count, hidden, inner), case.normal(tokens, hidden)
    ids = torch.rand(tokens, count).topk(4)[1].int()
    out, theirs = (torch.zeros(tokens, 4, hidden, dtype=case.dtype) for _ in range(2))

    def peer() -> Any:
        for e in ids.unique():
            where = torch.where(ids == e)
            own = x[where[0]]
            theirs[where] = (functional.silu(own @ gate[e].T) * (own @ up[e].T)) @ down[e].T
        return theirs

    return Pair(lambda: ferry.experts(x, ids, ferry.Mlp(gate, up, down), out), peer, out)


def paged(case: Case, width: int) -> tuple[Any, ferry.Batch]:
    """A cache, and a batch that decodes one token of each of its sequences."""
    pages = case.size(8, 128)
    sequences = case.count(pages * 64 * width)
    table = torch.arange(sequences * pages, dtype=torch.int32).view(sequences, pages)
    return case.normal(sequences * pages, 64, width), ferry.Batch(table, torch.full((sequences,), pages * 64).int())


def mla_dense(case: Case) -> Pair:
    cache, batch = paged(case, 576)
    keys = cache.view(len(batch.lengths), -1, 576)  # type: ignore[arg-type]
    q = case.normal(len(keys), case.rng.choice((8, 20, 64, 128)), 576)
    out = torch.zeros_like(q[..., :512]).contiguous()
    return Pair(
        lambda: ferry.mla_dense(q, cache, batch, 1 / 24, out),
        lambda: (q / 24 @ keys.mT).softmax(-1) @ keys[..., :512],
        out,
    )


def index_scores(case: Case) -> Pair:
    cache, batch = paged(case, 128)
    keys = cache.view(len(batch.lengths), -1, 128)  # type: ignore[arg-type]
    q = case.normal(len(keys), case.rng.choice((32, 64)), 128)
    weights, out = torch.rand(q.shape[:2]), torch.zeros(keys.shape[:2])
    narrow = weights.to(case.dtype)[:, None]
    return Pair(
        lambda: ferry.index_scores(q, weights, cache, batch, 1, out),
        lambda: (narrow @ (q @ keys.mT).relu_())[:, 0],
        out,
    )


ALL, NARROW = ("f64", "f32", "bf16"), ("f32", "bf16")
OPERATORS: dict[str, tuple[Callable[[Case], Pair], tuple[str, ...]]] = {
    "gelu": (partial(activation, "gelu", functional.gelu), ALL),
    "gelu_tanh": (partial(activation, "gelu_tanh", partial(functional.gelu, approximate="tanh")), ALL),
    "tanh": (partial(activation, "tanh", torch.tanh), ALL),
    "relu": (partial(activation, "relu", partial(torch.clamp, min=0)), ALL),
    "sum": (partial(reduction, "sum", torch.sum), ALL),
    "max": (partial(reduction, "max", torch.amax), ALL),
    **{make.__name__: (make, ALL) for make in (softmax, layer_norm, rms_norm, linear, dense)},
    **{make.__name__: (make, NARROW) for make in (swiglu, convert, embed, weighted_sum, rope, greedy, experts)},
    **{make.__name__: (make, NARROW) for make in (mla_dense, index_scores)},
    **{make.__name__: (make, ("f32",)) for make in (top_k, route)},
}
