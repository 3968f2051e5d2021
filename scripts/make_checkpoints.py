#!/usr/bin/env python3
"""Makes tiny random checkpoints with transformers, at sizes that divide by nothing, with the outputs it computes.

Each folder gets config.json, the weights, tokens.txt (a prompt), logits.npy (float32, of that prompt) and greedy.txt
(the 16 ids that follow it). Needs torch, transformers and safetensors, and ferry-quantize on the PATH.
"""

import argparse
import json
import math
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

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
LLAMA_KEYS = ("vocab_size", "intermediate_size", "num_hidden_layers", "num_key_value_heads", "max_position_embeddings")
INDEXER = {"index_n_heads": 17, "index_head_dim": 21, "index_topk": 13}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 5.0, "original_max_position_embeddings": 64}


@dataclass
class Recipe:
    model_type: str
    settings: dict[str, Any]
    dtype: torch.dtype = torch.bfloat16
    fp8: bool = False
    quantized: bool = False
    saving: dict[str, Any] = field(default_factory=dict)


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
        fp8=True,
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
            "hidden_size": 54,
            "num_attention_heads": 6,
            "head_dim": 14,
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
        quantized=True,
    ),
}


def randomize(model: Any) -> None:
    """Gives every product a variance near 1, and makes gains and biases matter."""
    for name, tensor in model.state_dict().items():
        if name.endswith("bias"):
            tensor.normal_(0, 0.1)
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


def store_as_fp8(folder: Path, model: Any) -> None:
    """Rewrites the saved projections as block FP8, and gives the f32 model the values that they now stand for."""
    tensors = load_file(folder / "model.safetensors")
    parameters = model.state_dict()
    for name in [name for name in tensors if "_proj" in name]:
        tensors[name], tensors[name + "_scale_inv"], values = quantize_blocks(tensors[name])
        parameters[name].copy_(values)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [BLOCK, BLOCK]}
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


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
            values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[nibbles & 7] * (1 - nibbles // 8 * 2)
            tensors[name] = values * torch.exp2(scales - 127.0).repeat_interleave(32, 1)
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


def make(folder: Path, recipe: Recipe, prompt_length: int) -> None:
    common = COMMON if recipe.model_type != "llama" else {key: COMMON[key] for key in LLAMA_KEYS}
    config = AutoConfig.for_model(recipe.model_type, **json.loads(json.dumps({**common, **recipe.settings})))
    model = AutoModelForCausalLM.from_config(config, dtype=recipe.dtype)
    randomize(model)
    model.save_pretrained(folder, **recipe.saving)
    stored = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    if recipe.fp8:
        store_as_fp8(folder, stored)
    if recipe.quantized:
        store_quantized(folder, stored)
    write_outputs(folder, stored, prompt_length)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="folder in which each checkpoint gets a new folder")
    parser.add_argument("--only", choices=RECIPES, action="append", help="make just this one; may be repeated")
    parser.add_argument("--prompt-length", type=int, default=71)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    names = arguments.only or list(RECIPES)
    for name in names:
        if (arguments.out / name).exists():
            parser.error(f"{arguments.out / name} exists already")
    for name in names:
        torch.manual_seed(arguments.seed)
        with torch.no_grad():
            make(arguments.out / name, RECIPES[name], arguments.prompt_length)
        print(arguments.out / name)


if __name__ == "__main__":
    main()
