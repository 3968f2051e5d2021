"""The operators whose arguments differ from those in C++. The rest are generated."""

from ctypes import byref, c_double, c_float, c_int64
from typing import Literal, get_args

from . import _abi
from ._arrays import Array
from ._context import Call, Context
from ._records import Weights, Yarn, matrix_in_c

ScaleRule = Literal["usual", "round_up", "floor", "even", "least_error"]


def rope_frequencies(width: int, theta: float, yarn: Yarn | None = None) -> list[float]:
    """The width / 2 frequencies of `Rope`."""
    values = (c_float * (max(_abi.fitting("width", width, 32), 0) // 2))()
    _abi.call("rope_frequencies", c_int64(width), c_double(theta), byref(yarn._in_c()) if yarn else None, values)
    return list(values)


def gemm(a: Array, b: Array, c: Array, alpha: float = 1, beta: float = 0, *, ctx: Context | None = None) -> None:
    """c = alpha * a @ b + beta * c, for matrices or batches with any strides."""
    call = Call("gemm")
    left, right, result = call.view("a", a), call.view("b", b), call.view("c", c, True)
    call.run(ctx, c_double(alpha), byref(left), byref(right), c_double(beta), byref(result))


def quantize(
    x: Array, out: Weights, rule: ScaleRule = "usual", importance: Array | None = None, *, ctx: Context | None = None
) -> None:
    """Quantises x to FP8 or MXFP4, by the type of `out.values`."""
    call = Call("quantize")
    call.run(
        ctx,
        byref(call.view("x", x)),
        byref(matrix_in_c(call, "out", out, True)),
        _abi.choose("rule", rule, get_args(ScaleRule)),
        byref(call.view("importance", importance)),
    )
