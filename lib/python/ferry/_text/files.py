"""A checkpoint's small files, and where they come from."""

import json
import os
import re
from pathlib import Path
from typing import Any

from .._abi import Error

SMALL_FILES = ("*.json", "*.jinja", "tiktoken.model")
WEIGHTS = ("model*.safetensors",)


def is_hub_name(model: str | os.PathLike[str]) -> bool:
    return isinstance(model, str) and not Path(model).exists() and bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model))


def fetch(name: str, patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:  # its kinds differ between that library's versions
        raise Error(f"{name} is no folder, and cannot be fetched from the model hub: {error}") from error


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise Error(f"{path}: it is not UTF-8 text: {error}") from error
    if "\0" in text:
        raise Error(f"{path}: it is not UTF-8 text: it has zero bytes")
    return text


def read_object(path: Path, optional: bool = False) -> dict[str, Any]:
    if optional and not os.path.lexists(path):
        return {}
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise Error(f"{path}: {error}") from error
    if not isinstance(content, dict):
        raise Error(f"{path}: expected a JSON object")
    return content
