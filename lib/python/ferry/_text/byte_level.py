"""The tokenizer.json of a byte-level BPE, for files that hold only its parts."""

from collections.abc import Sequence
from typing import Any

LEAD, ENDING, SPACES = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"\s*[\r\n]+|\s+(?!\S)|\s+"

# Kimi and Moonlight keep their pattern in Python code, which Ferry never runs.
_UPPER, _LOWER = (rf"[{cases}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for cases in (r"\p{Lu}\p{Lt}", r"\p{Ll}"))
KIMI = (
    rf"\p{{Han}}+|{LEAD}{_UPPER}*{_LOWER}+{ENDING}?|{LEAD}{_UPPER}+{_LOWER}*{ENDING}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
)


def all_merges(tokens: Sequence[str]) -> list[list[str]]:
    """Of any two neighbours that make a token, in the order of the tokens."""
    known = set(tokens)
    return [
        [token[:cut], token[cut:]]
        for token in tokens
        for cut in range(1, len(token))
        if token[:cut] in known and token[cut:] in known
    ]


def describe(patterns: list[str], ids: dict[str, int], merges: list[list[str]], ignore_merges: bool) -> dict[str, Any]:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    splits = [{"type": "Split", "pattern": {"Regex": one}, "behavior": "Isolated", "invert": False} for one in patterns]
    return {
        "version": "1.0",
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, byte_level]},
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": ids, "merges": merges, "ignore_merges": ignore_merges},
    }
