"""Networks from ONNX files."""

import os
import sys
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from ctypes import byref, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

from . import _abi, _structs
from ._arrays import TYPES, Array
from ._context import Call, Closing, Context

_DTYPES = {"f64": "float64", "f32": "float32", "bf16": "bfloat16", "f16": "float16", "i32": "int32", "i64": "int64"}


@dataclass(frozen=True)
class Port:
    """None is a free extent, or as the shape a free rank."""

    name: str
    type: str
    shape: tuple[int | None, ...] | None


@dataclass(frozen=True)
class PlanInfo:
    steps: int
    scratch_bytes: int
    live_bytes: int


def _port_of(raw: _structs.Port) -> Port:
    shape = tuple(extent if extent >= 0 else None for extent in raw.extents[: raw.rank]) if raw.rank >= 0 else None
    return Port(raw.name.decode(errors="replace"), TYPES[raw.type - 1], shape)


def _close(handle: c_void_p, lock: AbstractContextManager[bool]) -> None:
    with lock:
        _abi.library.ferry_network_close(handle)
        handle.value = None


def _views(call: Call, side: str, arrays: Sequence[Array], written: bool = False) -> tuple[c_int64, Any]:
    views = [call.view(f"{side} {number}", array, written) for number, array in enumerate(arrays)]
    return c_int64(len(views)), (_structs.View * len(views))(*views)


class Network(Closing):
    """As in <ferry/network.hpp>. It runs on the host, unless it is given a context such as `context_of(tensor)`."""

    def __init__(self, file: str | os.PathLike[str], *, ctx: Context | None = None) -> None:
        self._ctx, self._handle = ctx or Context("host"), c_void_p()
        if b"\0" in os.fsencode(file):
            raise _abi.Error("the file's name has a null character")
        self._ctx._call("network_open", os.fsencode(file), byref(self._handle))
        self._close = weakref.finalize(self, _close, self._handle, self._ctx._lock)
        info = self._info()
        self.inputs, self.outputs = self._ports("input", info.inputs), self._ports("output", info.outputs)

    def close(self) -> None:
        self._close()

    def output_shapes(self, inputs: Sequence[Array]) -> list[tuple[int, ...]]:
        call, ports = Call("network"), (_structs.Port * len(self.outputs))()
        given = _views(call, "input", inputs)
        with call.on(self._ctx):
            _abi.call("network_shapes", self._handle, *given, c_int64(len(ports)), ports)
        return [tuple(port.extents[: port.rank]) for port in ports]

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        call = Call("network")
        arrays = *_views(call, "input", inputs), *_views(call, "output", outputs, True)
        with call.on(self._ctx):
            _abi.call("network_run", self._handle, *arrays)

    def __call__(self, *inputs: Any) -> Any:
        """Runs on arrays of NumPy or PyTorch, and gives a new one, or a tuple of them if there are several outputs."""
        torch, outputs = sys.modules.get("torch"), []
        for port, shape in zip(self.outputs, self.output_shapes(inputs), strict=True):
            name = _DTYPES.get(port.type, "bool")
            if torch and inputs and isinstance(inputs[0], torch.Tensor):
                outputs.append(torch.empty(shape, dtype=getattr(torch, name), device=inputs[0].device))
            else:
                import numpy

                outputs.append(numpy.empty(shape, "float32" if name == "bfloat16" else name))
        self.run(inputs, outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def last_plan(self) -> PlanInfo:
        info = self._info()
        return PlanInfo(info.steps, info.scratch_bytes, info.live_bytes)

    def _info(self) -> _structs.NetworkInfo:
        info = _structs.NetworkInfo()
        with self._ctx._lock:
            _abi.call("network_describe", self._handle, byref(info))
        return info

    def _ports(self, side: str, count: int) -> list[Port]:
        ports = [_structs.Port() for _ in range(count)]
        for number, port in enumerate(ports):
            _abi.call(f"network_{side}", self._handle, c_int64(number), byref(port))
        return [_port_of(port) for port in ports]
