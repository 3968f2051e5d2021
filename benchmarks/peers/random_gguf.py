"""GGUF files with real models' shapes and random weights, which both Ferry and llama.cpp load."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

# A name, a type and a shape. A matrix keeps the size of its input, and a vector is near 1.
Tensor = tuple[str, str, tuple[int, ...]]
# Where a block has the f16 of its scale, and of its offset.
UNITS = {"Q4_0": (0,), "Q8_0": (0,), "IQ2_XXS": (0,), "Q6_K": (208,), "Q4_K": (0, 2), "Q2_K": (80, 82)}
POOL = 10007  # blocks, after which a tensor repeats. A prime, so that neighbouring rows and experts differ


@dataclass(frozen=True)
class Model:
    architecture: str
    layers: int
    hidden: int
    vocabulary: int
    head_type: str
    keys: Callable[[int], dict[str, Any]]  # for so many layers
    layer: Callable[[int, int], Iterator[Tensor]]  # the tensors of one among so many
    others: tuple[Tensor, ...] = ()


def mlp(ending: str, types: tuple[str, str], inner: int, hidden: int, *stack: int) -> Iterator[Tensor]:
    yield from ((f"ffn_{name}{ending}", types[0], (*stack, inner, hidden)) for name in ("gate", "up"))
    yield f"ffn_down{ending}", types[1], (*stack, hidden, inner)


def llama_8b(usual: str, finer: str) -> Model:
    def layer(i: int, layers: int) -> Iterator[Tensor]:
        is_finer = not layers // 8 <= i < 7 * layers // 8 or (i - layers // 8) % 3 == 2  # llama-quantize's choice
        own = finer if is_finer else usual
        yield from (("attn_q", usual, (4096, 4096)), ("attn_k", usual, (1024, 4096)), ("attn_v", own, (1024, 4096)))
        yield "attn_output", usual, (4096, 4096)
        yield from mlp("", (usual, own), 14336, 4096)

    keys = {"feed_forward_length": 14336, "attention.head_count": 32, "attention.head_count_kv": 8}
    return Model("llama", 32, 4096, 128256, "Q6_K", lambda _: keys | {"rope.dimension_count": 128}, layer)


def glm_keys(_: int) -> dict[str, Any]:
    attention = dict(
        head_count=20, head_count_kv=1, q_lora_rank=768, kv_lora_rank=512, key_length=576, value_length=512
    )
    attention |= dict(key_length_mla=256, value_length_mla=256)
    experts = dict(count=64, used_count=4, shared_count=1, feed_forward_length=1536, gating_func=2, weights_scale=1.8)
    return {
        **{f"attention.{key}": value for key, value in attention.items()},
        **{f"expert_{key}": value for key, value in experts.items()},
        **{
            "feed_forward_length": 10240,
            "leading_dense_block_count": 1,
            "rope.dimension_count": 64,
            "expert_weights_norm": True,
        },
    }


def glm_layer(i: int, _: int) -> Iterator[Tensor]:
    shapes = dict(q_a=(768, 2048), q_b=(5120, 768), kv_a_mqa=(576, 2048), k_b=(20, 512, 192), v_b=(20, 256, 512))
    yield from ((f"attn_{name}", "Q8_0", shape) for name, shape in shapes.items())
    yield from (
        ("attn_q_a_norm", "F32", (768,)),
        ("attn_kv_a_norm", "F32", (512,)),
        ("attn_output", "Q8_0", (2048, 5120)),
    )
    if i == 0:
        yield from mlp("", ("Q8_0", "Q8_0"), 10240, 2048)
        return
    yield from (("ffn_gate_inp", "F32", (64, 2048)), ("exp_probs_b.bias", "F32", (64,)))
    yield from mlp("_exps", ("Q8_0", "Q8_0"), 1536, 2048, 64)
    yield from mlp("_shexp", ("Q8_0", "Q8_0"), 1536, 2048)


def v4_ratio(i: int) -> int:
    return 0 if i < 2 else 128 if i % 2 else 4


def v4_keys(layers: int) -> dict[str, Any]:
    attention = dict(head_count=64, head_count_kv=1, key_length=512, value_length=512, q_lora_rank=1024)
    attention |= dict(output_group_count=8, output_lora_rank=1024, sliding_window=128)
    experts = dict(count=256, used_count=6, shared_count=1, feed_forward_length=2048, gating_func=4, weights_scale=1.5)
    return {
        **{f"attention.{key}": value for key, value in attention.items()},
        **{f"expert_{key}": value for key, value in experts.items()},
        **{"attention.indexer.head_count": 64, "attention.indexer.key_length": 128, "attention.indexer.top_k": 512},
        **{"hyper_connection.count": 4, "hyper_connection.sinkhorn_iterations": 20, "hyper_connection.epsilon": 1e-6},
        **{"attention.compress_rope_freq_base": 160000.0, "rope.dimension_count": 64, "expert_weights_norm": True},
        "attention.compress_ratios": [v4_ratio(i) for i in range(layers)],
        "swiglu_clamp_exp": [10.0] * layers,
        "hash_layer_count": min(3, layers),
    }


def hyper_connection(name: str, rows: int, scales: int) -> tuple[Tensor, ...]:
    return (f"{name}_fn", "F16", (rows, 16384)), (f"{name}_base", "F32", (rows,)), (f"{name}_scale", "F32", (scales,))


def v4_layer(i: int, _: int) -> Iterator[Tensor]:
    shapes = dict(q_a=(1024, 4096), q_b=(32768, 1024), kv=(512, 4096), output_a=(8192, 4096), output_b=(4096, 8192))
    yield from ((f"attn_{name}", "Q8_0", shape) for name, shape in shapes.items())
    yield from (("attn_q_a_norm", "F32", (1024,)), ("attn_kv_a_norm", "F32", (512,)), ("attn_sinks", "F32", (64,)))
    yield from hyper_connection("hc_attn", 24, 3) + hyper_connection("hc_ffn", 24, 3)
    ratio = v4_ratio(i)
    for name, width in {0: {}, 4: {"attn": 512, "indexer": 128}, 128: {"attn": 512}}[ratio].items():
        gates = 2 * width if ratio == 4 else width
        yield from ((f"{name}_compressor_{part}", "F16", (gates, 4096)) for part in ("kv", "gate"))
        yield from ((f"{name}_compressor_ape", "F32", (ratio, gates)), (f"{name}_compressor_norm", "F32", (width,)))
    if ratio == 4:
        yield from (("indexer.attn_q_b", "F16", (8192, 1024)), ("indexer.proj", "F16", (64, 4096)))
    yield "ffn_gate_inp", "F16", (256, 4096)
    yield ("ffn_gate_tid2eid", "I32", (129280, 6)) if i < 3 else ("exp_probs_b.bias", "F32", (256,))
    yield from mlp("_exps", ("IQ2_XXS", "Q2_K"), 2048, 4096, 256)
    yield from mlp("_shexp", ("Q8_0", "Q8_0"), 2048, 4096)


MODELS = {
    "llama-8b-q4_0": llama_8b("Q4_0", "Q4_0"),
    "llama-8b-q4_k_m": llama_8b("Q4_K", "Q6_K"),
    "glm-4.7-flash-q8_0": Model("deepseek2", 47, 2048, 154880, "Q8_0", glm_keys, glm_layer),
    "deepseek-v4-flash-q2": Model(
        "deepseek4", 43, 4096, 129280, "Q8_0", v4_keys, v4_layer, hyper_connection("output_hc", 4, 1)
    ),
}


@functools.cache
def random_blocks(kind: str, size: float) -> Any:
    """Their values have a mean of about 0, and that root mean square."""
    own, rng = gguf.GGMLQuantizationType[kind], np.random.default_rng(1)
    blocks = rng.integers(256, size=(POOL, gguf.GGML_QUANT_SIZES[own][1]), dtype=np.uint8)
    signs = rng.choice([-1, 1], (POOL, 1))

    def set_units(unit: float) -> None:
        for place in UNITS[kind]:
            blocks[:, place : place + 2] = (unit * signs).astype(np.float16).view(np.uint8)

    set_units(1)
    set_units(size / gguf.quants.dequantize(blocks, own).std())
    return blocks


def random_data(kind: str, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
    if kind == "I32":  # a token's distinct experts
        return ((rng.integers(256, size=(shape[0], 1)) + 41 * np.arange(shape[1])) % 256).astype(np.int32)
    if kind in UNITS:
        count = math.prod(shape) // gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0]
        return np.resize(blocks := rng.permutation(random_blocks(kind, shape[-1] ** -0.5)), (count, blocks.shape[1]))
    normal = rng.standard_normal(shape, np.float32)
    return (normal * shape[-1] ** -0.5 if len(shape) > 1 else 1 + normal / 64).astype(f"float{kind[1:]}")


def tensors_of(model: Model, layers: int) -> list[Tensor]:
    table, row = (model.vocabulary, model.hidden), (model.hidden,)
    tensors = [
        ("token_embd", "Q8_0", table),
        ("output", model.head_type, table),
        ("output_norm", "F32", row),
        *model.others,
    ]
    for i in range(layers):
        own = [("attn_norm", "F32", row), ("ffn_norm", "F32", row), *model.layer(i, layers)]
        tensors += [(f"blk.{i}.{name}", kind, shape) for name, kind, shape in own]
    return [(name if name.endswith(".bias") else f"{name}.weight", kind, shape) for name, kind, shape in tensors]


def write(path: Path, model: Model, layers: int) -> None:
    writer, rng = gguf.GGUFWriter(path, model.architecture), np.random.default_rng(0)
    keys = {
        "block_count": layers,
        "embedding_length": model.hidden,
        "vocab_size": model.vocabulary,
        "context_length": 1 << 17,
    }
    for key, value in (keys | {"attention.layer_norm_rms_epsilon": 1e-5} | model.keys(layers)).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{model.architecture}.{key}", value, kind)
    writer.add_tokenizer_model("none")
    tensors = tensors_of(model, layers)
    for name, kind, shape in tensors:
        values, size = gguf.GGML_QUANT_SIZES[own := gguf.GGMLQuantizationType[kind]]
        writer.add_tensor_info(name, shape, np.dtype(np.float32), math.prod(shape) // values * size, own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for _, kind, shape in tensors:
        writer.write_tensor_data(random_data(kind, shape, rng))
    writer.close()
