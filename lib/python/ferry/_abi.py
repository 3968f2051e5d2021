"""The library, and the structs and status codes of <ferry/ferry.h>."""

import ctypes
import os
from ctypes import c_char_p, c_double, c_float, c_int32, c_int64, c_uint64, c_void_p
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
    path = os.environ.get("FERRY_LIBRARY") or (str(own) if own.exists() else "libferry_omp.so.0")
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(f"{error}; set FERRY_LIBRARY to libferry_omp.so or libferry_hip.so") from None
    loaded.ferry_version.restype = loaded.ferry_last_error.restype = c_char_p
    return loaded


class _Library:
    """Loads at its first use, since OpenMP reads its settings then."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_load(), name)


library = _Library()


def version() -> str:
    return str(library.ferry_version().decode())


def call(function: str, *arguments: Any) -> None:
    """Calls ferry_<function>, and raises its failure."""
    if status := getattr(library, "ferry_" + function)(*arguments):
        kind = {2: OutOfMemory, 3: NoDevice}.get(status, Error)
        raise kind(library.ferry_last_error().decode(errors="replace"), status)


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


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class View(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *_fields(c_int32, "type rank"),
        *_fields(c_int64 * 4, "extents strides"),
        ("strided", c_int64),
    )


class ContextOptions(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "kernels activations threads spin_wait vendor_blas by_local_rank local_rank"),
        ("reserved", c_int32 * 9),
    )


class DeviceInfo(ctypes.Structure):
    _fields_ = (
        *_fields(c_char_p, "name architecture pci_address"),
        *_fields(c_int32, "is_gpu number compute_units wave_width has_tuned_kernels"),
        ("reserved", c_int32 * 7),
    )


class KernelUse(ctypes.Structure):
    _fields_ = (
        ("op", c_char_p),
        ("calls", c_int64),
        *_fields(c_int32, "tuned fp8_activations vendor"),
        ("reserved", c_int32 * 5),
    )


class Weights(ctypes.Structure):
    _fields_ = (*_fields(View, "values scales"), *_fields(c_int64, "block_rows block_columns"))


class Yarn(ctypes.Structure):
    _fields_ = (
        ("factor", c_double),
        ("original_length", c_int64),
        *_fields(c_double, "beta_fast beta_slow"),
        ("no_truncation", c_int64),
    )


class Rotation(ctypes.Structure):
    _fields_ = (("frequencies", View), ("pairing", c_int32), ("magnitude", c_float))


class Routing(ctypes.Structure):
    _fields_ = (
        ("bias", View),
        *_fields(c_int64, "groups kept_groups shared"),
        *_fields(c_int32, "scoring unnormalized"),
        ("scale", c_double),
    )


class MlpWeights(ctypes.Structure):
    _fields_ = _fields(Weights, "gate up down")


class Batch(ctypes.Structure):
    _fields_ = _fields(View, "page_table lengths starts")


class Sampling(ctypes.Structure):
    _fields_ = (("temperature", c_double), ("top_k", c_int64), *_fields(c_double, "top_p min_p"), ("seed", c_uint64))


class Embedding(ctypes.Structure):
    _fields_ = (*_fields(View, "table out gain normed"), ("eps", c_double))


class Attention(ctypes.Structure):
    _fields_ = (*_fields(View, "q q_rotary keys gain cache"), ("rotation", Rotation), *_fields(c_double, "eps scale"))


class Indexer(ctypes.Structure):
    _fields_ = (
        *_fields(View, "q weights keys gain bias cache"),
        *_fields(c_int32, "pairing hadamard"),
        *_fields(c_double, "eps scale"),
    )


ShouldStop = ctypes.CFUNCTYPE(c_int32, c_void_p)


class DecoderOptions(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "type latent_cache key_cache hadamard"),
        *_fields(c_int64, "sequences cache_tokens drafts"),
        ("latent_norm_eps", c_double),
        ("more_context_count", c_int64),
        ("more_contexts", ctypes.POINTER(c_void_p)),
        ("memory_limits", ctypes.POINTER(c_int64)),
        ("group", c_void_p),
        ("should_stop", ShouldStop),
        ("user", c_void_p),
        ("reserved", c_int64 * 6),
    )


class ModelInfo(ctypes.Structure):
    _fields_ = (
        ("model_type", c_char_p),
        *_fields(c_int64, "layers vocabulary context_limit end_id_count"),
        ("end_ids", ctypes.POINTER(c_int32)),
        ("reserved", c_int64 * 4),
    )


class Holding(ctypes.Structure):
    _fields_ = _fields(c_int64, "layers experts expert_bytes bytes")


OnToken = ctypes.CFUNCTYPE(None, c_void_p, c_int64, c_int32)


class Generation(ctypes.Structure):
    _fields_ = (
        ("max_new", c_int64),
        ("sampling", Sampling),
        *_fields(c_int32, "ignore_end_ids form"),
        ("on_token", OnToken),
        ("user", c_void_p),
        ("start", c_int64),
        ("reserved", c_int64 * 3),
    )
