"""What `Decoder.step` takes and gives."""

from collections.abc import Sequence
from ctypes import addressof, c_char, c_float, c_int32, c_int64
from dataclasses import dataclass
from typing import Any, Literal, get_args

from . import _abi, _structs
from ._records import Sampling

Finish = Literal["end_id", "context_limit", "not_finite"]


def integers(name: str, kind: Any, values: Any) -> Any:
    numbers = [_abi.fitting(name, value, 32 if kind is c_int32 else 64) for value in values]
    return (kind * len(numbers))(*numbers)


@dataclass(frozen=True)
class StepInput:
    """As in <ferry/decoder.hpp>. `mask` is bytes, or an array of 32-bit words in host memory. Id v may be drawn only if
    bit v % 8 of byte v // 8 is set.
    """

    sequence: int
    token: int
    sampling: Sampling = Sampling()  # noqa: RUF009
    stream: int = 0
    end_ids: Sequence[int] = ()
    mask: Any = None

    def _in_c(self, kept: list[object]) -> _structs.StepInput:
        if not 0 <= self.stream < 1 << 32:
            raise _abi.Error(f"stream is {self.stream}; expected 0 to 2^32 - 1")
        numbers = _abi.fitting("sequence", self.sequence), _abi.fitting("token", self.token, 32), self.stream
        raw = _structs.StepInput(*numbers, self.sampling._in_c(), len(self.end_ids))
        kept.append(end_ids := integers("an end id", c_int32, self.end_ids))
        raw.end_ids = end_ids
        if self.mask is not None:
            view = memoryview(self.mask.numpy() if hasattr(self.mask, "numpy") else self.mask)
            if not view.nbytes or view.format.lstrip("<=@") not in ("B", "i", "I"):
                raise _abi.Error(f"the mask has {view.nbytes} bytes of format {view.format!r}; expected packed bits")
            raw.mask_words = (view.nbytes + 3) // 4
            padded = view.tobytes().ljust(4 * raw.mask_words, b"\0")
            kept.append(words := (c_char * len(padded)).from_buffer_copy(padded))
            raw.mask = addressof(words)
        return raw


@dataclass(frozen=True)
class StepOutput:
    """`likeliest` has, in the place of each id, pairs of an id and its log-probability."""

    ids: list[int]
    finish: Finish | None
    log_probabilities: list[float]
    likeliest: list[list[tuple[int, float]]]


class Results:
    """The arrays that ferry_step fills."""

    def __init__(self, count: int, most: int, log_probabilities: bool, likeliest: int) -> None:
        self._most, self._likeliest = most, likeliest
        self.arrays = (
            (c_int64 * count)(),
            (c_int32 * (count * most))(),
            (c_int32 * count)(),
            (c_float * (count * most))() if log_probabilities else None,
            (_structs.Likely * (count * most * likeliest))(),
        )

    def of(self, row: int) -> StepOutput:
        lengths, ids, finishes, drawn, likely = self.arrays
        first, k = row * self._most, self._likeliest
        end = first + lengths[row]
        places = [likely[at * k : (at + 1) * k] for at in range(first, end) if k]
        return StepOutput(
            ids[first:end],
            (None, *get_args(Finish))[finishes[row]],
            drawn[first:end] if drawn else [],
            [[(one.id, one.log_probability) for one in place if one.id >= 0] for place in places],
        )
