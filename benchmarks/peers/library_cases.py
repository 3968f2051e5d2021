"""The kernels of other libraries for the same cases, on their own formats. Each is checked against PyTorch in f32."""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from .torch_cases import HEADS, HIDDEN, INDEXER_HEADS, KEYS, PROJECTION, RANK, WIDTH, Call

PAGE, BLOCK, SCALE = 64, 128, 0.0625
TOLERANCE = 2e-2  # of the difference, relative and in the 2-norm


@dataclass(frozen=True)
class Peer:
    """The first row of `call(0)` should be `expected`."""

    call: Call
    expected: Any

    def check(self) -> None:
        result: Any = self.call(0)
        error = float((result[0].flatten().float() - self.expected.flatten()).norm() / self.expected.norm())
        if not error <= TOLERANCE:
            raise RuntimeError(f"its output is off by {error:.2g}")


def normal(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.bfloat16)


def fp8(*shape: int) -> Any:
    return normal(*shape).to(torch.float8_e4m3fn)


def scales(*shape: int) -> Any:
    """Powers of two, which newer GPUs require."""
    return torch.randint(-1, 2, shape).float().exp2()


def side_by_side(*parts: Any) -> Any:
    return torch.cat([part.flatten(1).view(torch.uint8) for part in parts], dim=1)


def page_table(batch: int, context: int) -> Any:
    return torch.randperm(batch * context // PAGE, dtype=torch.int32).view(batch, -1)


def attended(q: Any, keys: Any) -> Any:
    return torch.softmax(q.float() @ keys.float().T * SCALE, dim=-1) @ keys[:, :RANK].float()


def mla_dense(library: ModuleType, sets: int, batch: int, context: int) -> Peer:
    q, caches = normal(sets, batch, 1, HEADS, WIDTH), normal(sets, batch * context // PAGE, PAGE, 1, WIDTH)
    table, lengths = page_table(batch, context), torch.full((batch,), context, dtype=torch.int32)
    schedule, _ = library.get_mla_metadata()
    return Peer(
        lambda s: library.flash_mla_with_kvcache(q[s], caches[s], table, lengths, RANK, schedule, None, SCALE)[0],
        attended(q[0, 0, 0], caches[0, table[0].long()].view(context, WIDTH)),
    )


def mla_sparse(library: ModuleType, sets: int, batch: int, context: int = 32768) -> Peer:
    slots = batch * context
    latents, factors, rotary = fp8(slots, RANK), scales(slots, RANK // BLOCK), normal(slots, WIDTH - RANK)
    packed = side_by_side(latents, factors, rotary).view(torch.float8_e4m3fn).view(slots // PAGE, PAGE, 1, -1)
    q, caches = normal(sets, batch, 1, HEADS, WIDTH), [packed.clone() for _ in range(sets)]
    chosen = (torch.rand(batch, context).topk(KEYS).indices + context * torch.arange(batch)[:, None]).int()
    options = {"softmax_scale": SCALE, "is_fp8_kvcache": True, "indices": chosen.view(batch, 1, KEYS)}
    schedule, _ = library.get_mla_metadata()
    keys = torch.cat([latents[:context].float() * factors[:context].repeat_interleave(BLOCK, 1), rotary[:context]], 1)
    return Peer(
        lambda s: library.flash_mla_with_kvcache(q[s], caches[s], None, None, RANK, schedule, **options)[0],
        attended(q[0, 0, 0], keys[chosen[0].long()]),
    )


def mla_prefill(library: ModuleType, sets: int, queries: int, context: int = 8192) -> Peer:
    q, keys = normal(sets, queries, HEADS, WIDTH), normal(sets, context, 1, WIDTH)
    chosen = torch.rand(queries, context).tril(context - queries).topk(KEYS).indices.int().view(queries, 1, KEYS)
    return Peer(
        lambda s: library.flash_mla_sparse_fwd(q[s], keys[s], chosen, SCALE)[0],
        attended(q[0, 0], keys[0, chosen[0, 0].long(), 0]),
    )


def indexer(library: ModuleType, sets: int, batch: int, context: int) -> Peer:
    pages = batch * context // PAGE
    keys, factors, table = fp8(pages, PAGE, BLOCK), scales(pages, PAGE), page_table(batch, context)
    packed = side_by_side(keys, factors).view(pages, PAGE, 1, BLOCK + 4)
    q, mix = fp8(batch, 1, INDEXER_HEADS, BLOCK), torch.randn(batch, INDEXER_HEADS)
    caches, lengths = [packed.clone() for _ in range(sets)], torch.full((batch, 1), context, dtype=torch.int32)
    schedule = library.get_paged_mqa_logits_metadata(lengths, PAGE, library.get_num_sms())
    own = table[0].long()
    first = keys.view(torch.uint8)[own].view(keys.dtype).float() * factors[own, :, None]
    return Peer(
        lambda s: library.fp8_paged_mqa_logits(q, caches[s], mix, lengths, table, schedule, context, False),
        mix[0] @ (q[0, 0].float() @ first.view(context, BLOCK).T).relu(),
    )


def linear(library: ModuleType, sets: int, tokens: int, rows: int = PROJECTION) -> Peer:
    x, weights, out = fp8(tokens, HIDDEN), [fp8(rows, HIDDEN) for _ in range(sets)], normal(tokens, rows)
    # In columns, with the padding that it would otherwise add at each call.
    x_factors = scales(HIDDEN // BLOCK, tokens + -tokens % 4).T[:tokens]
    factors = scales(rows // BLOCK, HIDDEN // BLOCK)

    def call(s: int) -> Any:
        library.fp8_gemm_nt((x, x_factors), (weights[s], factors), out)
        return out

    wide = weights[0].float() * factors.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
    return Peer(call, wide @ (x[0].float() * x_factors[0].repeat_interleave(BLOCK)))


def multi_head(library: ModuleType, sets: int, queries: int, keys: int) -> Peer:
    q, (k, v) = normal(sets, 1, queries, 32, BLOCK), normal(2, sets, 1, keys, 8, BLOCK)
    inputs = [array[0].float().transpose(1, 2) for array in (q, k, v)]
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=queries > 1, enable_gqa=True)
    return Peer(lambda s: library.flash_attn_func(q[s], k[s], v[s], causal=True), expected.transpose(1, 2))


PEERS: tuple[tuple[str, str, str, Callable[..., Peer]], ...] = (
    (r"mla_dense/batch(\d+)/context(\d+)", "FlashMLA", "flash_mla", mla_dense),
    (r"mla_sparse/batch(\d+)", "FlashMLA", "flash_mla", mla_sparse),
    (r"mla_sparse/prefill(\d+)", "FlashMLA", "flash_mla", mla_prefill),
    (r"indexer/fp8/batch(\d+)/context(\d+)", "DeepGEMM", "deep_gemm", indexer),
    (r"linear/fp8/tokens(\d+)", "DeepGEMM", "deep_gemm", linear),
    (r"multi_head_attention/queries(\d+)/keys(\d+)", "FlashAttention", "flash_attn", multi_head),
)


def find(name: str) -> tuple[str, Callable[[int], Peer]] | None:
    """A case's peer, if it can be imported: its name, and how to make it given the number of data sets."""
    rows = [(match, row) for row in PEERS if (match := re.fullmatch(row[0], name))]
    if not rows:
        return None
    match, (_, title, module, make) = rows[0]
    try:
        library = importlib.import_module(module)
    except ImportError:
        return None
    return title, lambda sets: make(library, sets, *map(int, match.groups()))
