"""What a PyTorch user would write for each case, at GLM-5's shapes. Weights and caches are bf16 unless named."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.nn import functional

HIDDEN, INNER, EXPERTS, CHOSEN, PROJECTION, VOCABULARY = 6144, 2048, 256, 8, 16384, 154880
HEADS, WIDTH, RANK, INDEXER_HEADS, KEYS = 64, 576, 512, 32, 2048

Call = Callable[[int], object]


def normal(*shape: int, deviation: float = 1.0) -> Any:
    return torch.empty(shape, device="cuda", dtype=torch.bfloat16).normal_(0, deviation)


@cache
def compiled_norm() -> Any:
    def norm(x: Any, residual: Any, gain: Any) -> Any:
        total = x + residual
        return total, functional.rms_norm(total, (HIDDEN,), gain, 1e-5)

    return torch.compile(norm, dynamic=False)


def add_rms_norm(sets: int, tokens: int) -> Call:
    x, residual = ([normal(tokens, HIDDEN) for _ in range(sets)] for _ in range(2))
    gain = normal(HIDDEN)
    return lambda s: compiled_norm()(x[s], residual[s], gain)


def linear(sets: int, tokens: int) -> Call:
    x, weights = normal(sets, tokens, HIDDEN), normal(sets, PROJECTION, HIDDEN, deviation=HIDDEN**-0.5)
    return lambda s: functional.linear(x[s], weights[s])


def routing(tokens: int) -> Any:
    """As in ferry-bench: random, and touching as many experts as uniform routing does on average."""
    touched = round(EXPERTS * (1 - (1 - CHOSEN / EXPERTS) ** tokens))
    while True:
        ids = torch.rand(tokens, EXPERTS).topk(CHOSEN).indices
        if ids.unique().numel() == touched:
            return ids.cuda()


def experts(sets: int, tokens: int) -> Call:
    gate_up = normal(EXPERTS, 2 * INNER, HIDDEN, deviation=HIDDEN**-0.5).transpose(1, 2)
    down = normal(EXPERTS, HIDDEN, INNER, deviation=INNER**-0.5).transpose(1, 2)
    x, mix, ids = normal(sets, tokens, HIDDEN), normal(tokens, CHOSEN, 1), [routing(tokens) for _ in range(sets)]
    every_expert = torch.arange(EXPERTS, device="cuda")

    def call(s: int) -> Any:
        by_expert, order = ids[s].flatten().sort()
        ends = torch.searchsorted(by_expert, every_expert, right=True, out_int32=True)
        gate, up = torch._grouped_mm(x[s][order // CHOSEN], gate_up, offs=ends).chunk(2, dim=1)
        y = torch._grouped_mm(functional.silu(gate) * up, down, offs=ends)
        return (torch.empty_like(y).index_copy_(0, order, y).view(tokens, CHOSEN, HIDDEN) * mix).sum(1)

    return call


def attend(q: Any, keys: Any) -> Any:
    return torch.bmm(torch.softmax(torch.bmm(q, keys.transpose(1, 2)) * 0.0625, dim=-1), keys[..., :RANK])


def mla_dense(sets: int, batch: int, context: int) -> Call:
    q, keys = normal(sets, batch, HEADS, WIDTH), normal(sets, batch, context, WIDTH)
    return lambda s: attend(q[s], keys[s])


def mla_sparse(sets: int, batch: int, context: int = 32768) -> Call:
    q, keys = normal(sets, batch, HEADS, WIDTH), normal(sets, batch * context, WIDTH)
    rows = torch.rand(batch, context, device="cuda").topk(KEYS).indices
    rows = (rows + context * torch.arange(batch, device="cuda")[:, None]).flatten()
    return lambda s: attend(q[s], keys[s].index_select(0, rows).view(batch, KEYS, WIDTH))


def indexer(sets: int, batch: int, context: int) -> Call:
    q, mix = normal(batch, INDEXER_HEADS, 128), normal(batch, 1, INDEXER_HEADS)
    keys = normal(sets, batch, context, 128)
    return lambda s: torch.bmm(mix, torch.bmm(q, keys[s].transpose(1, 2)).relu_())


def top_k(sets: int, batch: int, context: int) -> Call:
    scores = torch.randn(sets, batch, context, device="cuda")
    return lambda s: scores[s].topk(KEYS, sorted=False)


def head_sample(sets: int, tokens: int) -> Call:
    x, heads = normal(tokens, HIDDEN, deviation=3), normal(sets, VOCABULARY, HIDDEN, deviation=HIDDEN**-0.5)

    def call(s: int) -> Any:
        p, ids = functional.linear(x, heads[s]).float().softmax(-1).sort(descending=True)
        kept = p.masked_fill(p.cumsum(-1) - p >= 0.95, 0)
        return ids.gather(1, (kept / torch.empty_like(kept).exponential_()).argmax(-1, keepdim=True))

    return call


def gemm(sets: int, bits: int, size: int) -> Call:
    a, b = torch.randn(
        2, sets, size, size, device="cuda", dtype={64: torch.float64, 32: torch.float32, 16: torch.bfloat16}[bits]
    )
    return lambda s: a[s] @ b[s]


def in_f64(function: Callable[[Any, Any], object]) -> Callable[..., Call]:
    """Of rows, and a vector of a row's length."""

    def make(sets: int, *shape: int) -> Call:
        x, vector = (torch.randn(size, device="cuda", dtype=torch.float64) for size in ((sets, *shape), shape[-1]))
        return lambda s: function(x[s], vector)

    return make


def multi_head(sets: int, queries: int, keys: int) -> Call:
    q, (k, v) = normal(sets, 1, 32, queries, 128), normal(2, sets, 1, 8, keys, 128)
    return lambda s: functional.scaled_dot_product_attention(q[s], k[s], v[s], is_causal=queries > 1, enable_gqa=True)


ROWS = r"/f64/rows(\d+)/columns(\d+)"
PEERS: dict[str, tuple[str, Callable[..., Call]]] = {
    r"add_rms_norm/tokens(\d+)": ("torch.compile", add_rms_norm),
    r"linear/\w+/tokens(\d+)": ("bf16 linear", linear),
    r"moe/\w+/tokens(\d+)": ("bf16 _grouped_mm", experts),
    r"mla_dense/batch(\d+)/context(\d+)": ("bmm, softmax, bmm", mla_dense),
    r"mla_sparse/(?:bf16/)?batch(\d+)": ("gather, bmm, softmax, bmm", mla_sparse),
    r"indexer/\w+/batch(\d+)/context(\d+)": ("bmm, relu, bmm", indexer),
    r"top_k/batch(\d+)/context(\d+)": ("unsorted topk", top_k),
    r"head_sample/tokens(\d+)": ("linear, sort, cumsum", head_sample),
    r"gemm/b?f(\d+)/size(\d+)": ("matmul", gemm),
    r"reduce/f64/columns(\d+)": ("sum", in_f64(lambda x, _: x.sum())),
    "softmax" + ROWS: ("softmax", in_f64(lambda x, _: x.softmax(-1))),
    "rms_norm" + ROWS: ("rms_norm", in_f64(lambda x, gain: functional.rms_norm(x, gain.shape, gain, 1e-5))),
    "bias_activate" + ROWS: ("add, gelu", in_f64(lambda x, bias: functional.gelu(x + bias))),
    r"multi_head_attention/queries(\d+)/keys(\d+)": ("scaled_dot_product_attention", multi_head),
}


def find(name: str) -> tuple[str, Callable[..., Call], tuple[int, ...]] | None:
    """A case's peer: what it is, how to make it given the number of data sets, and its sizes."""
    for pattern, (description, make) in PEERS.items():
        if match := re.fullmatch(pattern, name.removeprefix("portable/")):
            return description, make, tuple(map(int, match.groups()))
    return None
