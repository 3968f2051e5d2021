"""A checkpoint on one or more devices."""

import os
import queue
import threading
import weakref
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from ctypes import byref, c_int32, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from . import _abi
from ._arrays import TYPES, Array
from ._context import Call, Context
from ._records import Sampling

CacheFormat = Literal["wide", "fp8", "fp4"]
_GREEDY = Sampling()


@dataclass(frozen=True)
class ModelInfo:
    model_type: str
    layers: int
    vocabulary: int
    context_limit: int
    end_ids: tuple[int, ...]


@dataclass(frozen=True)
class Holding:
    layers: int
    experts: int
    expert_bytes: int
    bytes: int


def _integers(name: str, kind: Any, values: Iterable[int]) -> Any:
    numbers = [_abi.fitting(name, value, 32 if kind is c_int32 else 64) for value in values]
    return (kind * len(numbers))(*numbers)


def _token_lists(lists: Sequence[Sequence[int]]) -> tuple[Any, Any]:
    ids = (token for tokens in lists for token in tokens)
    return _integers("a length", c_int64, map(len, lists)), _integers("an id", c_int32, ids)


class Decoder:
    """As in <ferry/decoder.hpp>. `device` is a context or several, or their names, such as "gpu:0,host".

    `dtype` is by default bf16 on a GPU and f32 on the host.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        device: str | Context | Sequence[Context] = "auto",
        *,
        dtype: Literal["f32", "bf16"] | None = None,
        sequences: int = 1,
        cache_tokens: int = 4096,
        cache: CacheFormat = "wide",
        indexer_keys: CacheFormat = "wide",
        hadamard: bool = False,
        drafts: int = 0,
        memory_limits: Sequence[int] = (),
    ) -> None:
        if isinstance(device, str):
            device = [Context(name) for name in device.split(",")]
        self.contexts = (device,) if isinstance(device, Context) else tuple(device)
        if min(len(self.contexts), sequences, cache_tokens) < 1 or len(memory_limits) > len(self.contexts):
            raise _abi.Error("Decoder: expected a device, a sequence and a token or more, and at most a limit a device")
        first, *more = self.contexts
        options = _abi.DecoderOptions(
            type=_abi.choose("dtype", dtype or ("bf16" if first.info.is_gpu else "f32"), TYPES[:2]),
            latent_cache=_abi.choose("cache", cache, get_args(CacheFormat)),
            key_cache=_abi.choose("indexer_keys", indexer_keys, get_args(CacheFormat)),
            hadamard=hadamard,
            sequences=_abi.fitting("sequences", sequences),
            cache_tokens=_abi.fitting("cache_tokens", cache_tokens),
            drafts=_abi.fitting("drafts", drafts),
            more_context_count=len(more),
            more_contexts=(c_void_p * len(more))(*(ctx._handle for ctx in more)),
            memory_limits=_integers("a limit", c_int64, [*memory_limits, *[0] * len(self.contexts)]),
        )
        self._handle, raw = c_void_p(), _abi.ModelInfo()
        with self._hold():
            first._call("decoder_open", os.fsencode(folder), byref(options), byref(self._handle))
        self._close = weakref.finalize(self, _abi.library.ferry_decoder_close, self._handle)
        self._call("decoder_info", byref(raw))
        end_ids = tuple(raw.end_ids[: raw.end_id_count])
        self.info = ModelInfo(raw.model_type.decode(), raw.layers, raw.vocabulary, raw.context_limit, end_ids)

    def close(self) -> None:
        with self._hold():
            self._close()
            self._handle = c_void_p()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def holdings(self) -> list[Holding]:
        """For each of its devices."""
        found = [_abi.Holding() for _ in self.contexts]
        for device, raw in enumerate(found):
            self._call("decoder_holding", c_int64(device), byref(raw))
        return [Holding(raw.layers, raw.experts, raw.expert_bytes, raw.bytes) for raw in found]

    def length(self, sequence: int = 0) -> int:
        length = c_int64()
        self._call("decoder_length", c_int64(_abi.fitting("sequence", sequence)), byref(length))
        return length.value

    def truncate(self, sequence: int, length: int) -> None:
        self._call("decoder_truncate", *(c_int64(_abi.fitting("a number", value)) for value in (sequence, length)))

    def forward(self, inputs: Mapping[int, Sequence[int]], logits: Array | None = None) -> None:
        """Appends tokens to sequences. `logits`, f32 [inputs, vocabulary], gets those of each one's last token."""
        call = Call("forward")
        view, sequences = call.view("logits", logits, True), _integers("a sequence", c_int64, inputs)
        lists = _token_lists(list(inputs.values()))
        with call.on(self.contexts[0]):
            self._call("decoder_forward", c_int64(len(inputs)), sequences, *lists, byref(view))

    def stream(
        self,
        prompts: Sequence[Sequence[int]],
        max_new: int = 32,
        sampling: Sampling = _GREEDY,
        *,
        ignore_end_ids: bool = False,
    ) -> Generator[tuple[int, int], None, None]:
        """Appends prompts[s] to sequence s, and yields (sequence, id) as ids come. Closing it ends the generation."""
        results: queue.SimpleQueue[tuple[int, int] | BaseException | None] = queue.SimpleQueue()
        abandoned = threading.Event()

        def on_token(_: object, sequence: int, token: int) -> None:
            results.put((sequence, token))
            if abandoned.is_set():
                _abi.library.ferry_decoder_stop(self._handle)

        most = min(_abi.fitting("max_new", max_new), self.info.context_limit)
        generation = _abi.Generation(most, sampling._in_c(), ignore_end_ids, 0, _abi.OnToken(on_token))
        outputs = (c_int64 * len(prompts))(), (c_int32 * (len(prompts) * max(most, 0)))()
        arguments = (c_int64(len(prompts)), *_token_lists(prompts), byref(generation), *outputs)

        # On a thread of its own, so that this one can yield and be interrupted.
        def work() -> None:
            try:
                self._call("generate", *arguments)
                results.put(None)
            except BaseException as error:
                results.put(error)

        worker = threading.Thread(target=work)
        worker.start()
        try:
            while (result := results.get()) is not None:
                if isinstance(result, BaseException):
                    raise result
                yield result
        finally:
            abandoned.set()
            worker.join()

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        max_new: int = 32,
        sampling: Sampling = _GREEDY,
        *,
        ignore_end_ids: bool = False,
    ) -> list[list[int]]:
        """All of `stream`'s ids, for each prompt."""
        ids: list[list[int]] = [[] for _ in prompts]
        with closing(self.stream(prompts, max_new, sampling, ignore_end_ids=ignore_end_ids)) as coming:
            for sequence, token in coming:
                ids[sequence].append(token)
        return ids

    def _hold(self) -> ExitStack:
        stack = ExitStack()
        for ctx in sorted(self.contexts, key=id):
            stack.enter_context(ctx._lock)
        return stack

    def _call(self, function: str, *arguments: Any) -> None:
        with self._hold():
            _abi.call(function, self._handle, *arguments)
