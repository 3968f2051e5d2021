"""Kimi's and Moonlight's tiktoken.model, as the tokenizer.json that would give the same ids."""

import base64
from pathlib import Path
from typing import Any

from .._abi import Error
from .files import read_text

# The file has no pattern: those models keep theirs in Python code, which Ferry never runs.
_LEAD, _ENDING = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_UPPER, _LOWER = (rf"[{cases}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for cases in (r"\p{Lu}\p{Lt}", r"\p{Ll}"))
_PATTERN = (
    rf"\p{{Han}}+|{_LEAD}{_UPPER}*{_LOWER}+{_ENDING}|{_LEAD}{_UPPER}+{_LOWER}*{_ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# Byte-level BPE writes the bytes that are not printable as the characters from 256 up.
_UNPRINTABLE = {byte: 256 + i for i, byte in enumerate([*range(33), *range(127, 161), 173])}


def read_tiktoken(path: Path, added: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """`added` is tokenizer_config.json's added_tokens_decoder."""
    ranks = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            if line.strip():
                token, rank = line.split()
                ranks[base64.b64decode(token, validate=True).decode("latin-1").translate(_UNPRINTABLE)] = int(rank)
        except ValueError as error:
            raise Error(f"{path}: line {number}: expected a token in base64 and its rank") from error
    # tiktoken joins any two neighbours that make a token, in the order of that token's rank.
    merges = [
        [token[:cut], token[cut:]]
        for token in sorted(ranks, key=ranks.__getitem__)
        for cut in range(1, len(token))
        if token[:cut] in ranks and token[cut:] in ranks
    ]
    vocabulary = ranks | {entry["content"]: int(number) for number, entry in added.items()}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": _PATTERN}, "behavior": "Isolated", "invert": False}
    return {
        "version": "1.0",
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "ignore_merges": True},
    }
