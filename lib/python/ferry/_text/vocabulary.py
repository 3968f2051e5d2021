"""Text to ids and back, by the tokenizers library."""

import json
import re
import secrets
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count, groupby
from os.path import commonprefix
from typing import Any

from tokenizers import Tokenizer

from .._abi import Error
from .settings import Token

_BYTE = re.compile("<0x[0-9A-Fa-f]{2}>")


def _load(description: dict[str, Any]) -> Any:
    try:
        tokenizer = Tokenizer.from_str(json.dumps(description))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from tokenizers 1.0
    except Exception as error:  # it raises no narrower kind
        raise Error(f"tokenizer.json: {error}") from error


def _add_missing_bytes(description: dict[str, Any]) -> set[int]:
    """tokenizers 1.0 refuses a byte fallback that lacks some bytes. They get new ids, which are returned."""
    model = description["model"]
    if not model.get("byte_fallback") or not isinstance(vocabulary := model["vocab"], dict):
        return set()
    missing = [token for token in map(_byte_token, range(256)) if token not in vocabulary]
    if missing:
        vocabulary |= {token["content"]: token["id"] for token in description["added_tokens"]}
        vocabulary |= dict(zip(missing, count(max(vocabulary.values()) + 1), strict=False))
    return {vocabulary[token] for token in missing}


def _byte_token(byte: int) -> str:
    return f"<0x{byte:02X}>"


def is_markup(text: str) -> bool:
    """Whether an added token is such as <think> or [INST], and not such as <|user|>."""
    return bool(re.fullmatch(r"\s*[<\[][^|｜]+[>\]]\s*", text))


def _is_control(token: Token, template: str) -> bool:
    """Not all are marked special: DeepSeek's for roles are not."""
    text = token["content"]
    in_template = text.strip() in template and (is_markup(text) or re.search(r"\w\W*[^\w\s]|[^\w\s]\W*\w", text))
    return bool(token.get("special") or token.get("control") or re.fullmatch("<[|｜].*[|｜]>", text) or in_template)


def any_of(texts: Iterable[str]) -> str:
    """A pattern, which prefers the longest."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


class Vocabulary:
    def __init__(self, description: dict[str, Any], template: str) -> None:
        self._missing = _add_missing_bytes(description)
        self._description, self._tokenizer = description, _load(description)
        added = description["added_tokens"]
        self.special = {token["content"] for token in added if token.get("special")}
        self.controls = {token["content"] for token in added if _is_control(token, template)}
        self._special_ids, self._control_ids = set(map(self.id_of, self.special)), set(map(self.id_of, self.controls))
        self._control = re.compile(any_of(self.controls))
        secret = secrets.token_hex(16)
        self._aliases = {text: f"<{secret}:{i}>" for i, text in enumerate(self.controls)}

    def id_of(self, token: str) -> int:
        return int(self._tokenizer.token_to_id(token))

    def encode(self, text: str, masked: str, add_special_tokens: bool = False) -> list[int]:
        """`masked` is `text` with some characters changed. Control tokens come only from where it still has them."""
        if re.search("[\ud800-\udfff]", text):
            raise Error("the prompt is not valid UTF-8")
        own = [found.span() for found in self._control.finditer(masked)]
        if own == [found.span() for found in self._control.finditer(text)]:
            ids = self._ids(self._tokenizer, text, False)
            if sum(token in self._control_ids for token in ids) <= len(own):  # a normalizer may make more
                return self._ids(self._tokenizer, text, True) if add_special_tokens else ids
        pieces, last = [], 0
        for start, end in own:
            pieces += [text[last:start], self._aliases[masked[start:end]]]
            last = end
        return self._ids(self._aliased, "".join(pieces) + text[last:], add_special_tokens)

    def decode(self, prompt: Sequence[int], reply: Iterable[int]) -> Generator[str, None, None]:
        """What `reply` adds to the text of `prompt`, in pieces. Bytes wait until no later one can change them."""
        pending: list[int] = []
        for token in filter(self._is_shown, reversed(prompt)):
            pending.insert(0, token)
            if not self._is_byte(token):
                break
        before = self._tokenizer.decode(pending)
        for token in filter(self._is_shown, reply):
            pending.append(token)
            if not self._is_byte(token) and not (text := self._tokenizer.decode(pending)).endswith("\ufffd"):
                yield from _added(before, text)
                pending, before = [token], self._tokenizer.decode([token])
        yield from _added(before, self._tokenizer.decode(pending))

    def _is_shown(self, token: int) -> bool:
        return (
            token not in self._special_ids
            and token not in self._missing
            and self._tokenizer.id_to_token(token) is not None
        )

    def _is_byte(self, token: int) -> bool:
        return bool(_BYTE.fullmatch(self._tokenizer.id_to_token(token)))

    def _ids(self, tokenizer: Any, text: str, add_special_tokens: bool) -> list[int]:
        try:
            ids = list(tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)
        except Exception as error:  # it raises no narrower kind
            raise Error(f"the tokenizer: {error}") from error
        return ids if self._missing.isdisjoint(ids) else list(self._without_missing(ids))

    def _without_missing(self, ids: list[int]) -> Iterator[int]:
        """A character that needs a missing byte is unknown."""
        unknown = [self.id_of(token) for token in [self._description["model"].get("unk_token")] if token]
        for are_bytes, run in groupby(ids, self._is_byte):
            if not are_bytes:
                yield from run
                continue
            for character in bytes(int(self._tokenizer.id_to_token(i)[3:5], 16) for i in run).decode(errors="replace"):
                own = [self.id_of(_byte_token(byte)) for byte in character.encode()]
                yield from own if self._missing.isdisjoint(own) else unknown

    @cached_property
    def _aliased(self) -> Any:
        """The same tokenizer, but that its control tokens have names which nobody can type."""

        def rename(text: str) -> str:
            return self._aliases.get(text, text)

        added = [
            token | {"content": rename(token["content"]), "normalized": False}
            if token["content"] in self.controls
            else token
            for token in self._description["added_tokens"]
        ]
        model = dict(self._description["model"])
        if isinstance(model["vocab"], dict):
            model["vocab"] = {rename(text): i for text, i in model["vocab"].items()}
        else:
            model["vocab"] = [[rename(text), score] for text, score in model["vocab"]]
        if model.get("unk_token"):
            model["unk_token"] = rename(model["unk_token"])
        if "merges" in model:
            pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
            model["merges"] = [pair for pair in pairs if self.controls.isdisjoint((*pair, "".join(pair)))]
        return _load(self._description | {"added_tokens": added, "model": model})


def _added(before: str, after: str) -> list[str]:
    piece = after[len(commonprefix([before, after])) :]
    return [piece] if piece else []
