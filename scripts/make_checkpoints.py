#!/usr/bin/env python3
"""Makes tiny random checkpoints with transformers, at awkward sizes, with the outputs it computes.

Each folder gets config.json, the weights, tokens.txt (a prompt), logits.npy (float32, of that prompt) and greedy.txt
(the 16 ids that follow it). Needs torch, transformers, safetensors and compressed-tensors,
and ferry-quantize on the PATH.
"""

import argparse
import json
import math
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

NEW_TOKENS = 16
BLOCK = 128
MARGIN = 3e-5  # between the last winner and the first loser of any choice, so that f32 rounding cannot flip it

COMMON = {
    "vocab_size": 101,
    "hidden_size": 45,
    "intermediate_size": 53,
    "moe_intermediate_size": 19,
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "q_lora_rank": 23,
    "kv_lora_rank": 29,
    "qk_nope_head_dim": 11,
    "qk_rope_head_dim": 10,
    "v_head_dim": 13,
    "n_routed_experts": 7,
    "num_experts_per_tok": 3,
    "n_group": 1,
    "topk_group": 1,
    "max_position_embeddings": 320,
}
GROUPED = {
    **{key: COMMON[key] for key in ("vocab_size", "intermediate_size", "num_hidden_layers", "max_position_embeddings")},
    "hidden_size": 54,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 14,
}
# ferry-quantize needs widths in 32s.
EXPERTS = {"hidden_size": 64, "num_hidden_layers": 2, "num_experts_per_tok": 3}
MIXTRAL = {**EXPERTS, "intermediate_size": 32, "num_local_experts": 5}
GPT_OSS = {**MIXTRAL, "sliding_window": 21, "swiglu_limit": 1.25}
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
INDEXER = {"index_n_heads": 17, "index_head_dim": 21, "index_topk": 13}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 5.0, "original_max_position_embeddings": 64}


@dataclass
class Recipe:
    model_type: str
    settings: dict[str, Any]
    dtype: torch.dtype = torch.bfloat16
    store: Callable[[Path, Any], None] | None = None  # rewrites the files, and gives the f32 model their new values
    saving: dict[str, Any] = field(default_factory=dict)
    prompt_length: int = 71


def randomize(model: Any, exact_experts: bool) -> None:
    """Gives every product a variance near 1, and makes gains and biases matter. MXFP4 holds `exact_experts` exactly."""
    for name, tensor in model.state_dict().items():
        if name.endswith("bias"):
            tensor.normal_(0, 0.1)
        elif name.endswith("sinks"):
            tensor.normal_(1, 1)
        elif exact_experts and ".experts." in name:
            tensor.copy_(E2M1[torch.randint(16, tensor.shape)] / 16)
        elif tensor.dim() == 1:
            tensor.log_normal_(0, 0.2)
        else:
            tensor.normal_(0, tensor.shape[-1] ** -0.5)


def quantize_blocks(matrices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The e4m3 codes, a scale for each block of the last two dimensions, and the values that they stand for."""
    rows, columns = matrices.shape[-2:]
    scales = torch.empty(*matrices.shape[:-2], math.ceil(rows / BLOCK), math.ceil(columns / BLOCK))
    scales.uniform_(1, 2).mul_(matrices.abs().max().float() / 448)
    spread = scales.repeat_interleave(BLOCK, -2).repeat_interleave(BLOCK, -1)[..., :rows, :columns]
    codes = (matrices.float() / spread).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * spread


def edit_config(folder: Path, edit: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    path = folder / "config.json"
    path.write_text(json.dumps(edit(json.loads(path.read_text())), indent=2, sort_keys=True) + "\n")


def set_quantization(folder: Path, settings: dict[str, Any]) -> None:
    edit_config(folder, lambda config: config | {"quantization_config": settings})


def store_as_fp8(folder: Path, model: Any) -> None:
    """Rewrites the saved projections as block FP8, and gives the f32 model the values that they now stand for."""
    tensors = load_file(folder / "model.safetensors")
    parameters = model.state_dict()
    for name in [name for name in tensors if "_proj" in name]:
        tensors[name], tensors[name + "_scale_inv"], values = quantize_blocks(tensors[name])
        parameters[name].copy_(values)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    set_quantization(folder, {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [BLOCK, BLOCK]})


def store_in_blocks(folder: Path, model: Any) -> None:
    """Gives gpt-oss random MXFP4 experts, which transformers' own reader decodes."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if ".experts." in name and name.endswith("_proj")]:
        experts, columns, rows = tensors.pop(name).shape
        blocks = tensors[name + "_blocks"] = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
        scales = tensors[name + "_scales"] = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
        model.state_dict()[name].copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    set_quantization(folder, {"quant_method": "mxfp4"})


def store_as_kimi_k25(folder: Path, model: Any) -> None:
    """Nests the model as Kimi-K2.5 does, with random INT4 experts that compressed-tensors packs."""
    tensors = load_file(folder / "model.safetensors")
    packed: dict[str, torch.Tensor] = {}
    for name in [name for name in tensors if ".experts." in name]:
        rows, columns = tensors[name].shape
        codes = torch.randint(-8, 8, (rows, columns), dtype=torch.int8)
        scales = torch.empty(rows, columns // 32).uniform_(0.02, 0.04).bfloat16()
        tensors[name] = codes * scales.float().repeat_interleave(32, 1)
        packed |= {name + "_packed": pack_to_int32(codes, 4), name + "_scale": scales}
        packed[name + "_shape"] = torch.tensor([rows, columns])
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    model.load_state_dict(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).state_dict())
    kept = {name: tensor for name, tensor in tensors.items() if ".experts." not in name}
    nested = {"language_model." + name: tensor.contiguous() for name, tensor in (kept | packed).items()}
    save_file(nested | {"vision_tower.proj.weight": torch.ones(3, 5)}, folder / "model.safetensors", {"format": "pt"})
    weights = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": True}
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    set_quantization(
        folder, {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": groups}
    )
    edit_config(folder, lambda text: {"model_type": "kimi_k25", "text_config": text | {"model_type": "kimi_k2"}})


def store_quantized(folder: Path, model: Any) -> None:
    """Replaces the folder by what ferry-quantize makes of it, and gives the f32 model the values that are now there."""
    source = folder.rename(folder.with_name(folder.name + ".source"))
    flags = ["--model", str(source), "--out", str(folder), "--experts", "mxfp4", "--rest", "fp8", "--method", "search"]
    subprocess.run(["ferry-quantize", *flags], check=True)
    tensors = {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}
    for name in [name for name in tensors if name + "_scale" in tensors]:
        codes, scales = tensors[name], tensors.pop(name + "_scale")
        if codes.dtype == torch.uint8:
            nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(1).long()
            tensors[name] = E2M1[nibbles] * torch.exp2(scales - 127.0).repeat_interleave(32, 1)
        else:
            spread = scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
            tensors[name] = codes.float() * spread[: codes.shape[0], : codes.shape[1]]
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    model.load_state_dict(AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).state_dict())
    shutil.rmtree(source)


@contextmanager
def watching_margins() -> Iterator[list[float]]:
    """Collects, for each top-k that a model takes, its narrowest relative gap at the cut."""
    margins: list[float] = []
    original = torch.topk

    def topk(scores: torch.Tensor, k: int, *arguments: Any, **keywords: Any) -> Any:
        if k < scores.shape[-1]:
            last, next_best = original(scores, k + 1).values[..., -2:].unbind(-1)
            contested = next_best > -1e30  # masked entries are no rivals
            gaps = ((last - next_best) / last.abs().clamp(min=1))[contested]
            margins.extend(gaps.tolist())
        return original(scores, k, *arguments, **keywords)

    method = torch.Tensor.topk
    torch.topk = torch.Tensor.topk = topk
    try:
        yield margins
    finally:
        torch.topk, torch.Tensor.topk = original, method


def write_outputs(folder: Path, model: Any, prompt_length: int) -> None:
    """Draws prompts until none of the model's choices is a near tie."""
    for _ in range(200):
        tokens = torch.randint(model.config.vocab_size, (1, prompt_length))
        for _ in range(NEW_TOKENS):
            with watching_margins() as margins:
                logits = model(tokens, use_cache=False).logits[0]
                best = logits[prompt_length - 1 :].topk(1).indices
            tokens = torch.cat([tokens, best[-1:]], dim=1)
            if min(margins) < MARGIN:
                break
        else:
            ids = [str(token) for token in tokens[0].tolist()]
            (folder / "tokens.txt").write_text(",".join(ids[:prompt_length]) + "\n")
            (folder / "greedy.txt").write_text(",".join(ids[prompt_length:]) + "\n")
            np.save(folder / "logits.npy", logits[:prompt_length].numpy())
            return
    raise SystemExit(f"{folder}: every prompt had a near tie; try another --seed")


RECIPES = {
    "odd-glm-dsa": Recipe(
        "glm_moe_dsa",
        {**INDEXER, "num_hidden_layers": 4, "index_topk_pattern": "FSFS", "n_shared_experts": 2},
        saving={"max_shard_size": "100KB"},
    ),
    # With no mscale keys YaRN scales cos and sin, and so the indexer's rotated entries.
    "odd-deepseek-v32": Recipe(
        "deepseek_v32",
        {**INDEXER, "n_routed_experts": 9, "n_group": 3, "topk_group": 2, "rope_parameters": YARN},
        torch.float16,
    ),
    # Stacked experts whose up half starts within a block of scales.
    "odd-deepseek-v3-fp8": Recipe(
        "deepseek_v3",
        {
            "hidden_size": 135,
            "moe_intermediate_size": 71,
            "num_hidden_layers": 2,
            "n_routed_experts": 5,
            "rope_interleave": False,
            "norm_topk_prob": False,
            "rope_parameters": {**YARN, "mscale": 1.0, "mscale_all_dim": 0.6},
        },
        store=store_as_fp8,
        saving={"save_original_format": False},
    ),
    "odd-deepseek-v2": Recipe(
        "deepseek_v2",
        {
            "q_lora_rank": None,
            "kv_lora_rank": 34,  # transformers turns its pairs as complex numbers, which takes even strides
            "qk_nope_head_dim": 14,
            "first_k_dense_replace": 0,
            "num_hidden_layers": 2,
            "n_routed_experts": 9,
            "n_group": 3,
            "topk_group": 2,
            "topk_method": "group_limited_greedy",
            "routed_scaling_factor": 1.7,
            "rope_parameters": {**YARN, "mscale": 0.707, "mscale_all_dim": 0.707},
        },
        torch.float32,
    ),
    "odd-glm4-moe-lite": Recipe(
        "glm4_moe_lite",
        {"mlp_layer_types": ["sparse", "dense", "sparse"], "tie_word_embeddings": True, "kv_lora_rank": 37},
        saving={"save_original_format": False},
    ),
    "odd-llama": Recipe(
        "llama",
        {
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 500.0,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
    ),
    "odd-qwen2": Recipe(
        "qwen2", {"use_sliding_window": True, "sliding_window": 17, "max_window_layers": 1, "tie_word_embeddings": True}
    ),
    "odd-qwen3": Recipe("qwen3", {"attention_bias": True, "rope_parameters": YARN}),
    "odd-mistral": Recipe("mistral", {"sliding_window": 37}, prompt_length=290),
    "qwen3-moe": Recipe(
        "qwen3_moe",
        {
            **EXPERTS,
            "num_hidden_layers": 4,
            "decoder_sparse_step": 2,
            "mlp_only_layers": [3],
            "num_experts": 5,
            "moe_intermediate_size": 32,
        },
    ),
    "mixtral": Recipe("mixtral", {**MIXTRAL, "sliding_window": 29}),
    "gpt-oss": Recipe("gpt_oss", {**GPT_OSS, "rope_parameters": {**YARN, "truncate": False}}, prompt_length=290),
    "gpt-oss-mxfp4": Recipe("gpt_oss", GPT_OSS, store=store_in_blocks),
    "glm4-moe": Recipe(
        "glm4_moe",
        {
            **EXPERTS,
            "head_dim": 20,
            "n_routed_experts": 6,
            "n_group": 3,
            "topk_group": 2,
            "moe_intermediate_size": 32,
            "attention_bias": True,
            "use_qk_norm": True,
            "routed_scaling_factor": 1.4,
        },
    ),
    "granitemoe": Recipe(
        "granitemoe",
        {
            **MIXTRAL,
            "tie_word_embeddings": True,
            "rms_norm_eps": 0.01,
            "embedding_multiplier": 3.0,
            "residual_multiplier": 0.7,
            "attention_multiplier": 0.4,
            "logits_scaling": 6.0,
        },
    ),
    "kimi-k25": Recipe(
        "deepseek_v3", {**EXPERTS, "moe_intermediate_size": 32, "n_routed_experts": 5}, store=store_as_kimi_k25
    ),
    "quantized-format-1": Recipe(
        "glm_moe_dsa",
        {
            **INDEXER,
            **dict.fromkeys(("hidden_size", "intermediate_size"), 64),
            **dict.fromkeys(("moe_intermediate_size", "q_lora_rank", "kv_lora_rank", "v_head_dim"), 32),
            "num_hidden_layers": 2,
            "n_routed_experts": 4,
            "num_experts_per_tok": 2,
        },
        store=store_quantized,
    ),
}


def make(folder: Path, recipe: Recipe) -> None:
    latent = recipe.model_type.startswith("deepseek") or recipe.model_type in ("glm_moe_dsa", "glm4_moe_lite")
    common = COMMON if latent else GROUPED
    config = AutoConfig.for_model(recipe.model_type, **json.loads(json.dumps({**common, **recipe.settings})))
    model = AutoModelForCausalLM.from_config(config, dtype=recipe.dtype)
    randomize(model, exact_experts=not latent)
    model.save_pretrained(folder, **recipe.saving)
    stored = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    if recipe.store:
        recipe.store(folder, stored)
    write_outputs(folder, stored, recipe.prompt_length)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="folder in which each checkpoint gets a new folder")
    parser.add_argument("--only", choices=RECIPES, action="append", help="make just this one; may be repeated")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    names = arguments.only or list(RECIPES)
    for name in names:
        if (arguments.out / name).exists():
            parser.error(f"{arguments.out / name} exists already")
    for name in names:
        torch.manual_seed(arguments.seed)
        with torch.no_grad():
            make(arguments.out / name, RECIPES[name])
        print(arguments.out / name)


if __name__ == "__main__":
    main()
