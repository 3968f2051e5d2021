"""Llama checkpoints of one layer: with random weights, or with a tokenizer and replies that are known."""

import json
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from tensors import Tensor, save

PROMPT = [(7 * i + 3) % 61 for i in range(40)]
LAYER = "model.layers.0."

# In the text models each token is followed by the next of its line, and the prompt "a" ends in "▁a".
CHAINS = [
    ["▁a", "▁red", "▁fox", "</s>"],
    ["▁b", "one", "<0x0A>", "<0xF0>", "▁two", "</s>"],
    ["▁c", "yes", "<|end|>", "▁extra", "▁turn", "</s>"],
    ["▁d", "▁▁▁", "▁return", "</s>"],
]
WORDS = list(dict.fromkeys(["<unk>", "<s>", "</s>", "<|end|>", "▁", *"abcd<|>", *sum(CHAINS, [])]))
USER = "{{ messages[0].content }}"


def write(root, size, fill, edit, config):
    """It has 4 heads of 8, and matrices from `fill`."""
    folder = Path(tempfile.mkdtemp(dir=root))
    widths = dict(vocab_size=size, hidden_size=size, intermediate_size=32, head_dim=8, num_attention_heads=4)
    usual = dict(model_type="llama", num_hidden_layers=1, max_position_embeddings=128, eos_token_id=2)
    (folder / "config.json").write_text(json.dumps(widths | usual | config))
    inward = ("self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up")
    norms = ("model.norm", LAYER + "input_layernorm", LAYER + "post_attention_layernorm")
    tensors = {f"{name}.weight": fill((size, size)) for name in ("model.embed_tokens", "lm_head")}
    tensors |= {f"{LAYER}{name}_proj.weight": fill((32, size)) for name in inward}
    tensors |= {f"{LAYER}{name}_proj.weight": fill((size, 32)) for name in ("self_attn.o", "mlp.down")}
    tensors = edit(tensors | {f"{name}.weight": np.ones(size) for name in norms})
    return save(folder, {name: Tensor("F32", x.shape, x.astype("<f4").tobytes()) for name, x in tensors.items()})


def random_model(root, edit=dict, **config):
    random = np.random.RandomState(0)
    return write(root, 64, lambda shape: random.normal(0, 0.25, shape), edit, config)


def added(content, number, special=True):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": number, "content": content, "special": special, **flags}


def tokenizer(words=WORDS, more=()):
    """As Llama 2's is made. It is written out, since the library's calls to make one differ between its versions."""

    def replace(old, new):
        return {"type": "Replace", "pattern": {"String": old}, "content": new}

    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "version": "1.0",
        "added_tokens": [*(added(word, i) for i, word in enumerate(words[:4])), *more],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")]},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip],
        },
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "byte_fallback": True,
            "vocab": {word: i for i, word in enumerate(words)},
            "merges": [["▁", c] for c in "abcd"],
        },
    }


def text_model(root, files=None, **settings):
    """`settings` go into tokenizer_config.json. `files` are other JSON files, by their names without .json."""
    ids, size = {word: i for i, word in enumerate(WORDS)}, 32
    follows = {ids[a]: ids[b] for chain in CHAINS for a, b in pairwise(chain)}
    head = np.eye(size)[[follows.get(i, 2) for i in range(size)]].T
    folder = write(
        root, size, np.zeros, lambda t: t | {"model.embed_tokens.weight": np.eye(size), "lm_head.weight": head}, {}
    )
    usual = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    config = {key: value for key, value in (usual | settings).items() if value is not ...}
    for name, content in ({"tokenizer": tokenizer(), "tokenizer_config": config} | (files or {})).items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
