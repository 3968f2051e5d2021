"""Contexts, and one call of an operator on one."""

import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import byref, c_int32, c_int64, c_void_p
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, get_args

from . import _abi, _structs
from ._abi import Error
from ._arrays import CPU, CUDA, ROCM, VULKAN, Array, Loan, borrow

Kernels = Literal["auto", "portable", "tuned"]
Activations = Literal["wide", "fp8", "auto", "int8"]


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
    int8_activations: bool = False


def _use_of(use: _structs.KernelUse) -> KernelUse:
    flags = map(bool, (use.tuned, use.fp8_activations, use.vendor, use.int8_activations))
    return KernelUse(use.op.decode(), use.calls, *flags)


def _destroy(handle: c_void_p, lock: AbstractContextManager[bool]) -> None:
    """Also as the interpreter ends, when a daemon thread may be within a call."""
    with lock:
        _abi.library.ferry_context_destroy(handle)
        handle.value = None


class Closing(ABC):
    """What a `with` block closes."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Context(Closing):
    """A device and a workspace, as in <ferry/context.hpp>. `device` is a name such as "host", "gpu:0", "vulkan:0" or
    "auto". No array can be lent to a Vulkan device, so that serves only for a Decoder.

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
        self._stream: int | None = None
        self._destroy = weakref.finalize(self, _destroy, self._handle, self._lock)
        self._call("context_info", byref(raw))
        texts = (raw.name.decode(), raw.architecture.decode(), raw.pci_address.decode())
        self.info = DeviceInfo(*texts, bool(raw.is_gpu), raw.compute_units, bool(raw.has_tuned_kernels))

    def close(self) -> None:
        self._destroy()

    def set_kernels(self, kernels: Kernels) -> None:
        self._call("set_kernels", _abi.choose("kernels", kernels, get_args(Kernels)))

    def set_activations(self, activations: Activations) -> None:
        self._call("set_activations", _abi.choose("activations", activations, get_args(Activations), 1))

    def set_queued(self, queued: bool) -> None:
        """While on, all calls on PyTorch's tensors are left running on its current stream, as its own are."""
        self._call("set_queued", int(queued))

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
        if self.info.architecture.startswith("vulkan"):
            return (VULKAN, 0)
        number = c_int32()
        self._call("runtime_number", byref(number))
        return (ROCM if self.info.architecture.startswith("gfx") else CUDA, number.value)


_defaults = threading.local()
_NO_VIEW = _structs.View()


def _describe(place: tuple[int, int]) -> str:
    others = {CPU: "the host", VULKAN: "a Vulkan device"}
    return others.get(place[0], f"{ {CUDA: 'CUDA', ROCM: 'HIP'}.get(place[0], 'other') } device {place[1]}")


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
    contexts: dict[Any, Context] = _defaults.__dict__
    ctx = contexts.get(place)
    if ctx is None or not ctx._handle:
        ctx = contexts[place] = _open_at(place)
    return ctx


def context_of(array: Array) -> Context:
    """The context that this thread's operators use for arrays on that device, unless they are given one."""
    return _default_context(borrow("context_of", "array", array)[1])


class Call:
    """Borrows one call's arrays, which must all be on one device. Every operator passes here, so it is kept short."""

    __slots__ = ("_loans", "_op")

    def __init__(self, op: str) -> None:
        self._op = op
        self._loans: list[tuple[str, Loan]] = []

    def view(self, name: str, array: Array | None, written: bool = False) -> _structs.View:
        if array is None:
            return _NO_VIEW
        loan = borrow(self._op, name, array)
        if written and loan[3]:
            raise Error(f"{self._op}: {name} is read-only")
        self._loans.append((name, loan))
        return loan[0]

    @contextmanager
    def on(self, ctx: Context) -> Iterator[None]:
        """Holds the context, on the stream that the arrays call for."""
        with ctx._lock:
            waits = self._enter(ctx)
            yield
            if waits:
                ctx._call("synchronize")

    def run(self, ctx: Context | None, *arguments: Any) -> None:
        ctx = ctx or _default_context(self._loans[0][1][1] if self._loans else (CPU, 0))
        with ctx._lock:
            waits = self._enter(ctx)
            if status := getattr(_abi.library, "ferry_" + self._op)(ctx._handle, *arguments):
                if status != _abi.WORKSPACE_TOO_SMALL:
                    raise _abi.failure(status)
                self._run_with_more_workspace(ctx, arguments)
            if waits:
                ctx._call("synchronize")

    def _enter(self, ctx: Context) -> bool:
        """Sets the stream. True if the call must be waited for."""
        place, of_torch = ctx._place, 0
        for name, (_, device, is_torch, _, _) in self._loans:
            if device != place:
                raise Error(f"{self._op}: {name} is on {_describe(device)}; expected {_describe(place)}")
            of_torch += is_torch
        if place[0] in (CPU, VULKAN):
            return False
        stream, mixed = 0, of_torch < len(self._loans)
        if of_torch:
            torch = sys.modules["torch"]
            stream = torch._C._cuda_getCurrentRawStream(place[1])  # The public function takes microseconds.
            if mixed:
                torch.cuda.current_stream(place[1]).wait_stream(torch.cuda.default_stream(place[1]))
        if stream != ctx._stream:
            ctx._call("set_stream", c_void_p(stream))
            ctx._stream = stream
        return mixed or not of_torch

    def _run_with_more_workspace(self, ctx: Context, arguments: tuple[Any, ...]) -> None:
        needed = c_int64()
        ctx._call("begin_workspace_query")
        try:
            ctx._call(self._op, *arguments)
        finally:
            ctx._call("end_workspace_query", byref(needed))
        ctx.reserve_workspace(needed.value)
        ctx._call(self._op, *arguments)
