"""Kimi's and Moonlight's tiktoken.model, as the tokenizer.json that would give the same ids."""

import base64
from pathlib import Path
from typing import Any

from .._abi import Error
from . import byte_level
from .files import read_text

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
    vocabulary = ranks | {entry["content"]: int(number) for number, entry in added.items()}
    merges = byte_level.all_merges(sorted(ranks, key=ranks.__getitem__))
    return byte_level.describe([byte_level.KIMI], vocabulary, merges, ignore_merges=True)
