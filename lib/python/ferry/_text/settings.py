"""What a tokenizer's files say together, as transformers reads them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._abi import Error
from .files import read_object, read_text
from .tiktoken_file import read_tiktoken

Token = dict[str, Any]  # as in tokenizer.json's added_tokens

_LLAMA = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
_CLASS_DEFAULTS = {
    "LlamaTokenizer": _LLAMA,
    "CodeLlamaTokenizer": _LLAMA | {"eot_token": "▁<EOT>"},
    "GPT2Tokenizer": dict.fromkeys(("unk_token", "bos_token", "eos_token"), "<|endoftext|>"),
    "Qwen2Tokenizer": dict.fromkeys(("unk_token", "eos_token", "pad_token"), "<|endoftext|>"),
}


@dataclass(frozen=True)
class Settings:
    description: dict[str, Any]  # tokenizer.json, with the tokens that the other files add
    named: dict[str, str]  # such as eos_token
    template: str | None


def read_settings(folder: Path) -> Settings:
    config = read_object(folder / "tokenizer_config.json", optional=True)
    try:
        return _combine(folder, _describe(folder, config) | {"truncation": None, "padding": None}, config)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Error(f"{folder}: its tokenizer's files are malformed: {error!r}") from error


def _describe(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    path = folder / "tokenizer.json"
    if path.exists() or not folder.is_dir():
        return read_object(path)
    if config.get("tokenizer_class") == "TikTokenTokenizer":
        return read_tiktoken(folder / "tiktoken.model", config.get("added_tokens_decoder", {}))
    raise Error(f"{path}: No such file. A tokenizer in another form than Kimi's must be converted to it")


def _combine(folder: Path, description: dict[str, Any], config: dict[str, Any]) -> Settings:
    defaults = _CLASS_DEFAULTS.get(str(config.get("tokenizer_class")).removesuffix("Fast"), {})
    in_map = read_object(folder / "special_tokens_map.json", optional=True)
    is_old = "added_tokens_decoder" not in config
    sources = (defaults, config, in_map) if is_old else (defaults, in_map, config)
    named: dict[str, Any] = {}
    unnamed: list[Any] = []
    for source in sources:
        named |= {key: value for key, value in source.items() if key.endswith("_token")}
        for more in (source.get("additional_special_tokens"), source.get("extra_special_tokens")):
            named |= more if isinstance(more, dict) else {}
            unnamed += more if isinstance(more, list) else []
    special = {key: _token(value, True) for key, value in named.items() if isinstance(value, str | dict)}
    others = [*special.values(), *(_token(value, True) for value in unnamed)]
    contents = {token["content"] for token in others}

    tokens = {token["content"]: token for token in description.get("added_tokens") or []}
    if is_old:
        ids = read_object(folder / "added_tokens.json", optional=True)
        listed = [_token(text, text in contents) for text in sorted(ids, key=ids.__getitem__) if text not in tokens]
    else:
        entries = config["added_tokens_decoder"]
        listed = [_token(entries[key], entries[key].get("special", False)) for key in sorted(entries, key=int)]
    for token in listed:
        tokens[token["content"]] = tokens.get(token["content"], {}) | token
    for token in others:
        tokens.setdefault(token["content"], token)["special"] = True
    tokens.pop("", None)
    description["added_tokens"] = _numbered(list(tokens.values()), description["model"]["vocab"])
    return Settings(description, {key: token["content"] for key, token in special.items()}, _template(folder, config))


def _token(value: str | Token, special: bool) -> Token:
    given: Token = value if isinstance(value, dict) else {"content": value}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not special}
    return {"content": given["content"], "special": special, **{key: given.get(key, flags[key]) for key in flags}}


def _numbered(tokens: list[Token], vocabulary: dict[str, int] | list[list[Any]]) -> list[Token]:
    """A new token has its id in the model's vocabulary, or else the next free one."""
    ids = vocabulary if isinstance(vocabulary, dict) else {entry[0]: i for i, entry in enumerate(vocabulary)}
    free = max([len(ids), *(token["id"] + 1 for token in tokens if "id" in token)])
    for token in tokens:
        if "id" not in token:
            token["id"] = ids.get(token["content"], free)
            free += token["content"] not in ids
    return tokens


def _template(folder: Path, config: dict[str, Any]) -> str | None:
    if (own := folder / "chat_template.jinja").exists():
        return read_text(own)
    template = config.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}
    if isinstance(template, dict):
        if "default" not in template:
            raise Error(f"{folder}: none of its chat templates is named default")
        template = template["default"]
    return None if template is None else str(template)
