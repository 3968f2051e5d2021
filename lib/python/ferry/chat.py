"""Text in and streamed text out, with the model's own tokenizer and chat template. Needs the extra `ferry[text]`."""

import datetime
import json
import os
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NoReturn

import jinja2.sandbox
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from . import Decoder, Error, Sampling

__all__ = ["Chat"]

Messages = Sequence[Mapping[str, Any]]
_GREEDY = Sampling()


def _find(model: str | os.PathLike[str]) -> Path:
    if Path(model).exists() or not isinstance(model, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        return Path(model)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))
    except Exception as error:  # its kinds differ between that library's versions
        raise Error(f"{model} is no folder, and cannot be fetched from the model hub: {error}") from error


def _read_text(path: Path) -> str:
    """As an editor may have saved it."""
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content)).replace("\r\n", "\n")
    except (OSError, UnicodeError) as error:
        raise Error(f"{path}: {getattr(error, 'strerror', error)}") from error


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(_read_text(path)) if path.exists() else {}
    except ValueError as error:
        raise Error(f"{path}: {error}") from error
    if not isinstance(settings, dict):
        raise Error(f"{path}: expected a JSON object")
    return settings


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _render(template: str, **values: Any) -> str:
    """In a sandbox, with what templates expect of transformers."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals.update(raise_exception=_refuse, strftime_now=datetime.datetime.now().strftime)
    # These tags only mark text for training.
    plain = re.sub(
        r"(\{%-?\s*)(end)?generation(\s*-?%\})", lambda m: m[1] + ("endif" if m[2] else "if 1") + m[3], template
    )
    try:
        return str(environment.from_string(plain).render(**values))
    except (jinja2.TemplateError, TypeError) as error:
        raise Error(f"the chat template: {error}") from error


class Chat:
    """`model` is a checkpoint's folder, or else its name on the Hugging Face hub. `options` are those of `Decoder`.

    The weights load at the first reply, and again if a later one needs larger caches.
    """

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        self.folder = _find(model)
        self._options, self._cache_tokens = options, 0
        self._decoder: Decoder | None = None
        text = _read_text(self.folder / "tokenizer.json")
        try:
            self._tokenizer = Tokenizer.from_str(text)
        except Exception as error:  # it raises no narrower kind
            raise Error(f"{self.folder / 'tokenizer.json'}: {error}") from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        settings = _read_settings(self.folder / "special_tokens_map.json")
        settings |= _read_settings(self.folder / "tokenizer_config.json")
        self._special = {
            key: token
            for key, value in settings.items()
            if key.endswith("_token")
            and isinstance(token := value.get("content") if isinstance(value, dict) else value, str)
        }
        own_file, template = self.folder / "chat_template.jinja", settings.get("chat_template")
        if isinstance(template, list):
            template = next((entry.get("template") for entry in template if entry.get("name") == "default"), None)
        self._template: str | None = _read_text(own_file) if own_file.exists() else template

    def encode(self, prompt: str | Messages) -> list[int]:
        """The ids that the model is given. A text is one user's message; a model with no template just continues it."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if self._template is not None:
            text = _render(self._template, messages=messages, add_generation_prompt=True, **self._special)
        elif isinstance(prompt, str):
            text = prompt
        else:
            raise Error(f"{self.folder} has no chat template, so it takes a text and no messages")
        if re.search("[\ud800-\udfff]", text):
            raise Error("the prompt is not valid UTF-8")
        return list(self._tokenizer.encode(text, add_special_tokens=self._template is None).ids)

    def stream(
        self, prompt: str | Messages, max_new: int = 256, sampling: Sampling = _GREEDY
    ) -> Generator[str, None, None]:
        """Yields the reply in whole characters. It keeps no history: for a conversation, pass all its messages."""
        ids = self.encode(prompt)
        decoder = self._decoder_for(len(ids) + max_new)
        decoder.truncate(0, 0)
        pieces = DecodeStream(skip_special_tokens=True)
        with closing(decoder.stream([ids], max_new, sampling)) as coming:
            for _, token in coming:
                if token not in decoder.info.end_ids and (piece := pieces.step(self._tokenizer, token)):
                    yield piece

    def _decoder_for(self, tokens: int) -> Decoder:
        limit = _read_settings(self.folder / "config.json").get("max_position_embeddings")
        tokens = min(tokens, limit) if isinstance(limit, int) else tokens
        if self._decoder is None or tokens > self._cache_tokens:
            if self._decoder is not None:
                self._decoder.close()
            self._decoder, self._cache_tokens = None, max(tokens, self._options.get("cache_tokens", 2048))
            self._decoder = Decoder(self.folder, **{**self._options, "cache_tokens": self._cache_tokens})
        return self._decoder
