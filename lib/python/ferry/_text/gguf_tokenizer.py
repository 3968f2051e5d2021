"""A GGUF file's tokenizer, as the tokenizer.json that would give the same ids."""

from pathlib import Path
from typing import Any

from .._abi import Error
from .._decoder import read_gguf_metadata
from . import byte_level
from .byte_level import ENDING, LEAD, SPACES
from .settings import Settings

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DEEPSEEK = (
    rf"[!-/:-@\[-`{{-~][A-Za-z]+|[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+[\r\n]*|{SPACES}"
)


def _by_words(digits: str) -> str:
    return rf"{ENDING}|{LEAD}\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"


def _by_case(digits: str, ending: str) -> str:
    words = f"{LEAD}{_UPPER}*{_LOWER}+{ending}|{LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"


# A file has only a name for how text is split. Each has its patterns, and whether a whole token needs no merges.
_SPLITS = {
    name: (patterns, whole)
    for names, patterns, whole in (
        ("gpt-2", [_GPT2], False),
        ("smollm refact starcoder", [r"\p{N}", _GPT2], False),
        ("llama-bpe llama3 llama-v3 glm4", [_by_words("{1,3}")], True),
        ("dbrx smaug-bpe", [_by_words("{1,3}")], False),
        ("qwen2 deepseek-r1-qwen", [_by_words("")], False),
        ("deepseek-v3 joyai-llm", [r"\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u30ff]+", _DEEPSEEK], False),
        ("tekken", [_by_case("", "")], True),
        ("gpt-4o", [_by_case("{1,3}", ENDING + "?")], True),
        ("kimi-k2", [byte_level.KIMI], True),
    )
    for name in names.split()
}
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_NAMED = {"bos": "bos", "eos": "eos", "eot": "eot", "unknown": "unk", "padding": "pad"}


def is_gguf(model: Path) -> bool:
    return model.is_file() or (not (model / "config.json").exists() and any(model.glob("*.gguf")))


def read_gguf_settings(model: Path) -> Settings:
    metadata = read_gguf_metadata(model)
    own = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    if (kind := own.get("model")) not in ("gpt2", "llama"):
        raise Error(f"{model}: tokenizer.ggml.model is {kind!r}; expected gpt2 or llama")
    try:
        tokens = own["tokens"]
        types = own.get("token_type") or [_NORMAL] * len(tokens)
        ids = {token: i for i, token in reversed(list(enumerate(tokens)))}
        named = {
            f"{to}_token": tokens[own[f"{key}_token_id"]] for key, to in _NAMED.items() if f"{key}_token_id" in own
        }
        description = _byte_level(model, own, ids) if kind == "gpt2" else _sentencepiece(own, ids, types, named)
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        description["added_tokens"] = [
            {"id": i, "content": token, "special": types[i] != _USER_DEFINED, **flags}
            for i, token in enumerate(tokens)
            if token and ids[token] == i and types[i] in (_UNKNOWN, _CONTROL, _USER_DEFINED)
        ]
        usually_starts = kind == "llama" or own["pre"] in ("llama-bpe", "llama3", "llama-v3", "tekken")
        if own.get("add_bos_token", usually_starts) and "bos_token" in named:
            description["post_processor"] = _starting_with(named["bos_token"], ids)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Error(f"{model}: its tokenizer is malformed: {error!r}") from error
    template = metadata.get("tokenizer.chat_template")
    return Settings(description, named, None if template is None else str(template))


def _byte_level(model: Path, own: dict[str, Any], ids: dict[str, int]) -> dict[str, Any]:
    if (name := own.get("pre")) not in _SPLITS:
        raise Error(f"{model}: tokenizer.ggml.pre is {name!r}; expected one of {', '.join(_SPLITS)}")
    patterns, whole = _SPLITS[name]
    description = byte_level.describe(patterns, ids, [merge.split(" ") for merge in own["merges"]], whole)
    return description | {"normalizer": {"type": "NFC"} if "qwen" in name else None}


def _sentencepiece(own: dict[str, Any], ids: dict[str, int], types: list[int], named: dict[str, str]) -> dict[str, Any]:
    pieces = [token for token, i in ids.items() if types[i] == _NORMAL]
    pieces.sort(key=lambda token: (-own["scores"][ids[token]], ids[token]))
    normalizers = [{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    decoders: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}]
    decoders += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if own.get("add_space_prefix", True):
        normalizers.insert(0, {"type": "Prepend", "prepend": "▁"})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    model = {"type": "BPE", "vocab": ids, "merges": byte_level.all_merges(pieces), "byte_fallback": True}
    return {
        "version": "1.0",
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": model | {"unk_token": named.get("unk_token"), "fuse_unk": True},
    }


def _starting_with(token: str, ids: dict[str, int]) -> dict[str, Any]:
    start = {"SpecialToken": {"id": token, "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, start, second],
        "special_tokens": {token: {"id": token, "ids": [ids[token]], "tokens": [token]}},
    }
