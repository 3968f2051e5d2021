"""The operators' compound arguments, which are those of the C++ headers. For a number, None is the default there."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from . import _abi, _structs
from ._arrays import Array
from ._context import Call

Pairing = Literal["interleaved", "half_split"]
Padding = Literal["zeros", "reflect", "circular", "replicate"]
Scoring = Literal["sigmoid", "softmax", "sqrt_softplus"]


@dataclass(frozen=True)
class Weights:
    """A quantised matrix or stack. A wide one can be passed as the array itself."""

    values: Array
    scales: Array | None = None
    block: tuple[int, int] | None = None


Matrix = Weights | Array


def matrix_in_c(call: Call, name: str, matrix: Matrix, written: bool = False) -> _structs.Weights:
    if not isinstance(matrix, Weights):
        return _structs.Weights(call.view(name, matrix, written))
    block = [_abi.fitting("block", side) for side in matrix.block or ()]
    values, scales = call.view(name, matrix.values, written), call.view(f"{name}'s scales", matrix.scales, written)
    return _structs.Weights(values, scales, *block)


@dataclass(frozen=True)
class Mlp:
    """The matrices of one MLP, or the stacks of a layer's experts."""

    gate: Matrix
    up: Matrix
    down: Matrix

    def _in_c(self, call: Call) -> _structs.MlpWeights:
        return _structs.MlpWeights(*(matrix_in_c(call, name, getattr(self, name)) for name in ("gate", "up", "down")))


@dataclass(frozen=True)
class Yarn:
    factor: float
    original_length: int
    beta_fast: float | None = None
    beta_slow: float | None = None
    truncate: bool = True

    def _in_c(self) -> _structs.Yarn:
        betas = _abi.given("beta_fast", self.beta_fast), _abi.given("beta_slow", self.beta_slow)
        return _structs.Yarn(
            self.factor, _abi.fitting("original_length", self.original_length), *betas, not self.truncate
        )


@dataclass(frozen=True)
class Rope:
    frequencies: Array
    pairing: Pairing = "interleaved"
    magnitude: float = 1

    def _in_c(self, call: Call) -> _structs.Rotation:
        pairing = _abi.choose("pairing", self.pairing, get_args(Pairing))
        return _structs.Rotation(
            call.view("frequencies", self.frequencies), pairing, _abi.given("magnitude", self.magnitude)
        )


@dataclass(frozen=True)
class Routing:
    scoring: Scoring = "sigmoid"
    bias: Array | None = None
    groups: int = 1
    kept_groups: int = 1
    normalize: bool = True
    scale: float = 1
    shared: int = 0

    def _in_c(self, call: Call) -> _structs.Routing:
        _abi.given("groups", self.groups), _abi.given("kept_groups", self.kept_groups)
        counts = (_abi.fitting(name, getattr(self, name)) for name in ("groups", "kept_groups", "shared"))
        scoring = _abi.choose("scoring", self.scoring, get_args(Scoring))
        scale = _abi.given("scale", self.scale)
        return _structs.Routing(call.view("bias", self.bias), *counts, scoring, not self.normalize, scale)


@dataclass(frozen=True)
class Window:
    """A number serves every spatial dimension."""

    size: int | Sequence[int] = 0
    stride: int | Sequence[int] = 0
    padding: int | Sequence[int] = 0
    dilation: int | Sequence[int] = 1
    extra: int | Sequence[int] = 0
    groups: int = 1
    mode: Padding = "zeros"

    def _in_c(self, call: Call) -> _structs.Window:
        lists = []
        for name in ("size", "stride", "padding", "dilation", "extra"):
            given = getattr(self, name)
            sizes = tuple(given) if isinstance(given, Iterable) else (given,) * 3
            if len(sizes) > 3:
                raise _abi.Error(f"{name} has {len(sizes)} entries; expected at most 3")
            lists.append(tuple(_abi.fitting(name, size) for size in sizes))
        mode = _abi.choose("mode", self.mode, get_args(Padding))
        return _structs.Window(*lists, _abi.fitting("groups", self.groups), mode)


@dataclass(frozen=True)
class Batch:
    page_table: Array
    lengths: Array
    starts: Array | None = None

    def _in_c(self, call: Call) -> _structs.Batch:
        return _structs.Batch(*_views(call, self, "page_table lengths starts"))


@dataclass(frozen=True)
class Sampling:
    """Without a temperature it is greedy, unless a filter is given: then the temperature is 1."""

    temperature: float | None = None
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    seed: int = 0

    def _in_c(self, call: Call | None = None) -> _structs.Sampling:
        top_k, top_p = _abi.fitting("top_k", self.top_k), _abi.given("top_p", self.top_p)
        if not -(1 << 63) <= self.seed < 1 << 64:
            raise _abi.Error(f"seed is {self.seed}, which does not fit in 64 bits")
        # C has no way to ask for 0 beside a filter. Every filter keeps the likeliest token, so none need be passed.
        if self.temperature == 0 and top_k >= 0 and 0 < top_p <= 1 and 0 <= self.min_p <= 1:
            return _structs.Sampling()
        return _structs.Sampling(self.temperature or 0, top_k, top_p, self.min_p, self.seed)


@dataclass(frozen=True)
class Embedding:
    table: Array
    out: Array
    gain: Array | None = None
    eps: float | None = None
    normed: Array | None = None

    def _in_c(self, call: Call) -> _structs.Embedding:
        return _structs.Embedding(
            *_views(call, self, "table out gain normed", "out normed"), _abi.given("eps", self.eps)
        )


@dataclass(frozen=True)
class Attention:
    q: Array
    q_rotary: Array
    keys: Array
    gain: Array
    rotation: Rope
    scale: float
    cache: Array
    eps: float | None = None

    def _in_c(self, call: Call) -> _structs.Attention:
        views = _views(call, self, "q q_rotary keys gain cache", "q cache")
        numbers = _abi.given("eps", self.eps), _abi.given("scale", self.scale)
        return _structs.Attention(*views, self.rotation._in_c(call), *numbers)


@dataclass(frozen=True)
class Indexer:
    q: Array | None
    weights: Array | None
    keys: Array
    gain: Array
    bias: Array
    cache: Array
    scale: float = 1
    eps: float | None = None
    pairing: Pairing = "interleaved"
    hadamard: bool = False

    def _in_c(self, call: Call) -> _structs.Indexer:
        views = _views(call, self, "q weights keys gain bias cache", "cache")
        numbers = _abi.given("eps", self.eps), _abi.given("scale", self.scale)
        return _structs.Indexer(
            *views, _abi.choose("pairing", self.pairing, get_args(Pairing)), self.hadamard, *numbers
        )


@dataclass(frozen=True)
class Compressor:
    projected: Array
    position_bias: Array
    gain: Array
    recent: Array
    cache: Array

    def _in_c(self, call: Call) -> _structs.Compressor:
        return _structs.Compressor(*_views(call, self, "projected position_bias gain recent cache", "recent cache"))


@dataclass(frozen=True)
class PooledIndexer:
    keys: Compressor
    q: Array | None
    weights: Array | None
    kept: int
    scale: float = 1
    hadamard: bool = False

    def _in_c(self, call: Call) -> _structs.PooledIndexer:
        numbers = _abi.fitting("kept", self.kept), self.hadamard, _abi.given("scale", self.scale)
        return _structs.PooledIndexer(self.keys._in_c(call), *_views(call, self, "q weights"), *numbers)


@dataclass(frozen=True)
class PooledHeads:
    q: Array | None
    keys: Array
    gain: Array
    rotation: Rope
    sinks: Array | None
    window: int
    cache: Array
    scale: float = 1
    eps: float | None = None
    window_table: Array | None = None
    pooled: Compressor | None = None
    indexer: PooledIndexer | None = None

    def _in_c(self, call: Call) -> _structs.PooledHeads:
        return _structs.PooledHeads(
            *_views(call, self, "q keys gain sinks cache window_table", "cache"),
            self.rotation._in_c(call),
            _abi.given("eps", self.eps),
            _abi.given("scale", self.scale),
            _abi.fitting("window", self.window),
            self.pooled._in_c(call) if self.pooled else _structs.Compressor(),
            self.indexer._in_c(call) if self.indexer else _structs.PooledIndexer(),
        )


@dataclass(frozen=True)
class HyperConnection:
    projection: Array
    base: Array
    scale: Array
    norm_eps: float | None = None
    eps: float | None = None
    rounds: int | None = None

    def _in_c(self, call: Call) -> _structs.HyperConnection:
        numbers = _abi.given("norm_eps", self.norm_eps), _abi.given("eps", self.eps), _abi.given("rounds", self.rounds)
        return _structs.HyperConnection(*_views(call, self, "projection base scale"), *numbers)


def _views(call: Call, record: object, names: str, written: str = "") -> list[_structs.View]:
    return [call.view(name, getattr(record, name), name in written.split()) for name in names.split()]
