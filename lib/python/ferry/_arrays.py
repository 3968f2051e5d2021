"""Views of other libraries' arrays, through DLPack."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import nullcontext
from ctypes import c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Protocol, get_args

from . import _abi, _structs
from ._abi import Error

TypeName = Literal[
    Literal["bf16", "f16", "e4m3", "e4m3_fnuz", "e2m1x2", "e8m0", "i32", "i64", "f64", "f32", "boolean"],
    Literal["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"],
    Literal["iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs", "mxfp4_gguf"],
]
TYPES: tuple[str, ...] = get_args(TypeName)  # in the order of their numbers in C, from 1
_BITS = dict.fromkeys(TYPES, 8) | {"bf16": 16, "f16": 16, "i32": 32, "f32": 32, "i64": 64, "f64": 64}

# DLPack's numbers, which its ABI fixes. Types go by their code and their bits over all lanes.
CPU, CUDA, VULKAN, ROCM = 1, 2, 7, 10
_PINNED, _MANAGED, _READ_ONLY = (3, 11), 13, 1
_KNOWN = {(0, 32): "i32", (0, 64): "i64", (2, 16): "f16", (2, 32): "f32", (2, 64): "f64", (4, 16): "bf16"}
_KNOWN |= {(6, 8): "boolean", (10, 8): "e4m3", (11, 8): "e4m3_fnuz", (14, 8): "e8m0", (17, 8): "e2m1x2"}


class Exporter(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


@dataclass(frozen=True)
class Typed:
    """An array's bits as a type that its library lacks, such as NumPy's uint16 as "bf16"."""

    array: Exporter
    type: TypeName


Array = Exporter | Typed


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_kind", c_int32),
        ("device_number", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (("version", c_uint32 * 2), ("manager", c_void_p * 2), ("flags", c_uint64), ("tensor", _Tensor))


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class _Borrowed:
    """An array's memory, valid for as long as this lasts. The capsule is never consumed, so it frees itself."""

    def __init__(self, name: str, array: Array) -> None:
        source: Any = array.array if isinstance(array, Typed) else array
        if not hasattr(source, "__dlpack__"):
            raise Error(f"{name} is a {type(source).__name__}; expected an array with __dlpack__")
        torch = sys.modules.get("torch")
        self.is_torch = torch is not None and isinstance(source, torch.Tensor)
        if self.is_torch and source.is_neg():
            raise Error(f"{name} is a negated view, whose memory holds other values; call resolve_neg() first")
        try:
            kind, number = map(int, source.__dlpack_device__())
            kind = CPU if kind in _PINNED else CUDA if kind == _MANAGED else kind
            self.device = (kind, number if kind != CPU else 0)
            # PyTorch exports only from its current GPU.
            with torch.cuda.device(number) if torch and self.is_torch and kind != CPU else nullcontext():
                self._capsule = self._export(source.detach() if self.is_torch else source)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise Error(f"{name} cannot be shared through DLPack: {error}") from error
        label = _capsule_name(self._capsule)
        address = _capsule_pointer(self._capsule, label)
        versioned = _Versioned.from_address(address) if label == b"dltensor_versioned" else None
        self.read_only = bool(versioned and versioned.flags & _READ_ONLY)
        tensor = versioned.tensor if versioned else _Tensor.from_address(address)
        self.view = _view_of(name, tensor, array.type if isinstance(array, Typed) else None)

    def _export(self, source: Any) -> Any:
        # Ferry runs on PyTorch's own stream, and orders any other library's work before the default one.
        stream = None if self.device[0] == CPU else -1 if self.is_torch else 1 if self.device[0] == CUDA else 0
        try:
            return source.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
        except TypeError:  # from before DLPack 1.0
            return source.__dlpack__(stream=stream)


# Ferry's view, the device, whether it is PyTorch's, whether it is read-only, and what keeps the view valid.
Loan = tuple[_structs.View, tuple[int, int], bool, bool, object]
Facts = tuple[tuple[object, ...], int]  # all that the rest of a loan follows from, and the address

_MOST_LAYOUTS = 4096
_layouts: dict[tuple[object, ...], Loan] = {}
_copy_view = _structs.View.from_buffer_copy


def _facts_of_tensor(tensor: Any) -> Facts:
    return (tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.is_neg()), tensor.data_ptr()


def _facts_of_ndarray(array: Any) -> Facts:
    return (array.shape, array.strides, array.dtype, array.flags.writeable), array.ctypes.data


@cache
def _reader_of(kind: type) -> Callable[[Any], Facts] | None:
    name = f"{kind.__module__}.{kind.__name__}"
    if name in ("torch.Tensor", "torch.nn.parameter.Parameter"):
        return _facts_of_tensor
    return _facts_of_ndarray if name == "numpy.ndarray" else None


def borrow(op: str, name: str, array: Array) -> Loan:
    """DLPack takes longer than a launch. So PyTorch and NumPy go through it once for each shape, strides and type."""
    source, as_type = (array.array, array.type) if type(array) is Typed else (array, None)
    key = None
    kind: type = type(source)
    if read := _reader_of(kind):
        try:
            facts, address = read(source)
        except RuntimeError:  # a tensor with no strides or no storage, which DLPack refuses by name
            pass
        else:
            if known := _layouts.get(key := (facts, as_type)):
                view = _copy_view(known[0])
                view.data = address
                return view, known[1], known[2], known[3], source
    b = _Borrowed(f"{op}: {name}", array)
    if key:
        if len(_layouts) >= _MOST_LAYOUTS:
            _layouts.clear()
        _layouts[key] = (b.view, b.device, b.is_torch, b.read_only, None)
    return b.view, b.device, b.is_torch, b.read_only, b


def _view_of(name: str, tensor: _Tensor, as_type: str | None) -> _structs.View:
    bits = tensor.bits * tensor.lanes
    type_name = as_type or _KNOWN.get((tensor.code, bits))
    if type_name is None:
        raise Error(f"{name} has DLPack's type {tensor.code} of {bits} bits, which Ferry lacks; for raw bits use Typed")
    number = _abi.choose(f"{name}'s type", type_name, TYPES, 1)
    if _BITS[type_name] != bits:
        raise Error(f"{name} has elements of {bits} bits, but {type_name} has {_BITS[type_name]}")
    if tensor.rank > 8:
        raise Error(f"{name} has {tensor.rank} dimensions; expected at most 8")
    view = _structs.View((tensor.data or 0) + tensor.offset, number, max(tensor.rank, 1), (1,))
    view.strided = bool(tensor.strides) and tensor.rank > 0 and all(tensor.shape[: tensor.rank])
    for d in range(tensor.rank):
        view.extents[d] = tensor.shape[d]
        view.strides[d] = tensor.strides[d] if view.strided and tensor.shape[d] > 1 else 0
    return view
