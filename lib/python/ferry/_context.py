"""Contexts, and one call of an operator on one."""

import ctypes
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import byref, c_int32, c_int64, c_void_p
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, get_args

from . import _abi, _structs
from ._abi import Error
from ._arrays import CPU, CUDA, ROCM, Array, Borrowed

Kernels = Literal["auto", "portable", "tuned"]
Activations = Literal["wide", "fp8", "auto"]


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    architecture: str
    pci_address: str
    is_gpu: bool
    compute_units: int
    has_tuned_kernels: bool


@dataclass(frozen=True)
class KernelUse:
    op: str
    calls: int
    tuned: bool
    fp8_activations: bool
    vendor: bool


def _use_of(use: _structs.KernelUse) -> KernelUse:
    return KernelUse(use.op.decode(), use.calls, bool(use.tuned), bool(use.fp8_activations), bool(use.vendor))


def _destroy(handle: c_void_p, lock: AbstractContextManager[bool]) -> None:
    """Also as the interpreter ends, when a daemon thread may be within a call."""
    with lock:
        _abi.library.ferry_context_destroy(handle)
        handle.value = None


class Context:
    """A device and a workspace, as in <ferry/context.hpp>. `device` is "host", "gpu", "gpu:N" or "auto".

    Threads that share one take turns. The workspace grows when an operator needs more, which ends the life of graphs
    that were captured on it: so before capturing, run each call once.
    """

    def __init__(
        self,
        device: str = "auto",
        *,
        kernels: Kernels = "auto",
        activations: Activations | None = None,
        threads: int = 0,
        vendor_blas: bool = False,
        local_rank: int | None = None,
    ) -> None:
        options = _structs.ContextOptions(
            kernels=_abi.choose("kernels", kernels, get_args(Kernels)),
            activations=0 if activations is None else _abi.choose("activations", activations, get_args(Activations), 1),
            threads=_abi.fitting("threads", threads, 32),
            vendor_blas=vendor_blas,
            by_local_rank=local_rank is not None,
            local_rank=_abi.fitting("local_rank", local_rank or 0, 32),
        )
        self._handle, self._lock, raw = c_void_p(), threading.RLock(), _structs.DeviceInfo()
        _abi.call("context_create", device.encode(), byref(options), byref(self._handle))
        self._destroy = weakref.finalize(self, _destroy, self._handle, self._lock)
        self._call("context_info", byref(raw))
        texts = (raw.name.decode(), raw.architecture.decode(), raw.pci_address.decode())
        self.info = DeviceInfo(*texts, bool(raw.is_gpu), raw.compute_units, bool(raw.has_tuned_kernels))

    def close(self) -> None:
        self._destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def set_kernels(self, kernels: Kernels) -> None:
        self._call("set_kernels", _abi.choose("kernels", kernels, get_args(Kernels)))

    def set_activations(self, activations: Activations) -> None:
        self._call("set_activations", _abi.choose("activations", activations, get_args(Activations), 1))

    def reserve_workspace(self, size: int) -> None:
        self._call("reserve_workspace", c_int64(_abi.fitting("size", size)))

    def last_kernel(self) -> KernelUse:
        use = _structs.KernelUse()
        self._call("last_kernel", byref(use))
        return _use_of(use)

    def kernels_run(self) -> list[KernelUse]:
        count = c_int64()
        self._call("kernels_run", c_int64(0), None, byref(count))
        uses = (_structs.KernelUse * count.value)()
        self._call("kernels_run", count, uses, byref(c_int64()))
        return [_use_of(use) for use in uses]

    def _call(self, function: str, *arguments: Any) -> None:
        with self._lock:
            _abi.call(function, self._handle, *arguments)

    @cached_property
    def _place(self) -> tuple[int, int]:
        """The device as DLPack names it."""
        if not self.info.is_gpu:
            return (CPU, 0)
        number = c_int32()
        self._call("runtime_number", byref(number))
        return (ROCM if self.info.architecture.startswith("gfx") else CUDA, number.value)


_defaults = threading.local()


def _describe(place: tuple[int, int]) -> str:
    return (
        "the host" if place[0] == CPU else f"{ {CUDA: 'CUDA', ROCM: 'HIP'}.get(place[0], 'other') } device {place[1]}"
    )


def _open_at(place: tuple[int, int]) -> Context:
    if place[0] == CPU:
        return Context("host")
    # OpenMP leaves out the GPUs that the library has no code for, so its number may be another.
    refusal = _abi.NoDevice(f"OpenMP does not show {_describe(place)}", 3)
    for number in dict.fromkeys((place[1], *range(16))):
        try:
            if (ctx := Context(f"gpu:{number}"))._place == place:
                return ctx
        except _abi.NoDevice as error:
            refusal = error if number == place[1] else refusal
    raise refusal


def _default_context(place: tuple[int, int]) -> Context:
    contexts: dict[tuple[int, int], Context] = vars(_defaults).setdefault("contexts", {})
    if place not in contexts or not contexts[place]._handle:
        contexts[place] = _open_at(place)
    return contexts[place]


def context_of(array: Array) -> Context:
    """The context that this thread's operators use for arrays on that device, unless they are given one."""
    return _default_context(Borrowed("array", array).device)


class Call:
    """Borrows one call's arrays, which must all be on one device."""

    def __init__(self, op: str) -> None:
        self._op = op
        self._arrays: list[tuple[str, Borrowed]] = []

    def view(self, name: str, array: Array | None, written: bool = False) -> _structs.View:
        if array is None:
            return _structs.View()
        borrowed = Borrowed(f"{self._op}: {name}", array)
        if written and borrowed.read_only:
            raise Error(f"{self._op}: {name} is read-only")
        self._arrays.append((name, borrowed))
        return borrowed.view

    @contextmanager
    def on(self, ctx: Context | None) -> Iterator[Context]:
        """Holds the context, on the stream that the arrays call for."""
        ctx = ctx or _default_context(self._arrays[0][1].device if self._arrays else (CPU, 0))
        with ctx._lock:
            place = ctx._place
            for name, borrowed in self._arrays:
                if borrowed.device != place:
                    raise Error(f"{self._op}: {name} is on {_describe(borrowed.device)}; expected {_describe(place)}")
            from_torch = [borrowed.is_torch for _, borrowed in self._arrays]
            stream = sys.modules["torch"].cuda.current_stream(place[1]) if place[0] != CPU and any(from_torch) else None
            if stream is not None:
                if not all(from_torch):
                    stream.wait_stream(sys.modules["torch"].cuda.default_stream(place[1]))
                ctx._call("set_stream", c_void_p(stream.cuda_stream))
            elif place[0] != CPU:
                ctx._call("set_stream", None)
            yield ctx
            if place[0] != CPU and not (from_torch and all(from_torch)):
                ctx._call("synchronize")

    def run(self, ctx: Context | None, *arguments: Any) -> None:
        passed = [byref(value) if isinstance(value, ctypes.Structure) else value for value in arguments]
        with self.on(ctx) as held:
            try:
                return held._call(self._op, *passed)
            except Error as error:
                if error.status != _abi.WORKSPACE_TOO_SMALL:
                    raise
            needed = c_int64()
            held._call("begin_workspace_query")
            try:
                held._call(self._op, *passed)
            finally:
                held._call("end_workspace_query", byref(needed))
            held.reserve_workspace(needed.value)
            held._call(self._op, *passed)
