"""A shape as a pair of calls on the same random arrays: Ferry's, through its C interface, and PyTorch's."""

from collections.abc import Callable
from ctypes import byref, c_double, c_void_p
from dataclasses import dataclass
from typing import Any

import torch

from ferry import _abi, _structs

from .shapes import Attention, Product

TYPES = {"f64": (torch.float64, 9), "f32": (torch.float32, 0), "bf16": (torch.bfloat16, 1)}


@dataclass(frozen=True)
class Pair:
    ferry: Callable[[], None]
    peer: Callable[[], Any]
    out: Any


def open_context(device: str) -> c_void_p:
    context = c_void_p()
    _abi.call("context_create", device.encode(), byref(_structs.ContextOptions(spin_wait=1)), byref(context))
    return context


def view(array: Any, kind: str) -> Any:
    described = _structs.View(array.data_ptr(), TYPES[kind][1], array.dim(), strided=1)
    described.extents[: array.dim()] = array.shape
    described.strides[: array.dim()] = array.stride()
    return byref(described)


def make(context: c_void_p, shape: Product | Attention, kind: str, device: str) -> Pair:
    def normal(*extents: int) -> Any:
        return torch.randn(extents, dtype=TYPES[kind][0], device=device)

    if isinstance(shape, Product):
        batch, m, n, k = shape.batch, shape.m, shape.n, shape.k
        a = normal(batch, k, m).mT if shape.transpose_a else normal(batch, m, k)
        b = normal(batch, n, k).mT if shape.transpose_b else normal(batch, k, n)
        if batch == 1:
            a, b = a[0], b[0]
        out, theirs = (normal(*a.shape[:-1], n) for _ in range(2))
        product = (context, c_double(1), view(a, kind), view(b, kind), c_double(0), view(out, kind))
        return Pair(lambda: _abi.call("gemm", *product), lambda: torch.matmul(a, b, out=theirs), out)

    q, out = (normal(shape.batch, shape.queries, shape.heads, shape.width) for _ in range(2))
    keys, values = (normal(shape.batch, shape.keys, shape.key_heads, shape.width) for _ in range(2))
    inputs = [array.transpose(1, 2) for array in (q, keys, values)]
    options = {"is_causal": shape.causal, "enable_gqa": shape.heads != shape.key_heads}
    views = [view(array, kind) for array in (q, keys, values)]
    attention = (context, *views, c_double(shape.width**-0.5), int(shape.causal), view(out, kind))
    return Pair(
        lambda: _abi.call("multi_head_attention", *attention),
        lambda: torch.nn.functional.scaled_dot_product_attention(*inputs, **options).transpose(1, 2),
        out,
    )
