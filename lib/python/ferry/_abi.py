"""The library, and the status codes of <ferry/ferry.h>."""

import ctypes
import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

WORKSPACE_TOO_SMALL = 4


class Error(RuntimeError):
    """A failure, with the C interface's code as `status`."""

    def __init__(self, text: str, status: int = 1) -> None:
        super().__init__(text)
        self.status = status


class OutOfMemory(Error):
    """A device has too little free memory."""


class NoDevice(Error):
    """The GPU is missing, or cannot run this library."""


@cache
def _load() -> ctypes.CDLL:
    own = Path(__file__).with_name("libferry.so")
    path = os.environ.get("FERRY_LIBRARY") or (str(own) if own.exists() else "libferry_omp.so.1")
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(f"{error}; set FERRY_LIBRARY to libferry_omp.so or libferry_hip.so") from None
    loaded.ferry_version.restype = loaded.ferry_last_error.restype = ctypes.c_char_p
    return loaded


class _Library:
    """Loads at its first use, since OpenMP reads its settings then."""

    def __getattr__(self, name: str) -> Any:
        function = vars(self)[name] = getattr(_load(), name)
        return function


library = _Library()
thread = threading.local()  # its `cause` is what a callback has raised within the running call


def version() -> str:
    return str(library.ferry_version().decode())


def failure(status: int) -> Error:
    """Of this thread's last call."""
    kind = {2: OutOfMemory, 3: NoDevice}.get(status, Error)
    return kind(library.ferry_last_error().decode(errors="replace"), status)


def call(function: str, *arguments: Any) -> None:
    """Calls ferry_<function>, and raises its failure."""
    if status := getattr(library, "ferry_" + function)(*arguments):
        error = failure(status)
        error.__cause__ = vars(thread).pop("cause", None)
        raise error


def choose(name: str, word: str, words: tuple[str, ...], first: int = 0) -> int:
    """The number of an enumerator."""
    if word not in words:
        raise Error(f"{name} is {word!r}; expected one of {', '.join(words)}")
    return first + words.index(word)


def fitting(name: str, number: int, bits: int = 64) -> int:
    """ctypes would drop the high bits without a word."""
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise Error(f"{name} is {number}, which does not fit in {bits} bits")
    return number


def given(name: str, value: float | None) -> Any:
    """In the C structs a zero stands for the default, which the library alone knows."""
    if value == 0:
        raise Error(f"{name} must not be 0")
    return value or 0
